package seat

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/backup"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/consensus/etcdtest"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
)

func TestMain(m *testing.M) {
	examiner = etcdtest.Examiner()
	m.Run()
}

var examiner consensus.Examiner

func TestNothingGoesWhileTheDataCannotBeSaved(t *testing.T) {
	root := t.TempDir()
	files := []string{layout.Seat, layout.PKICache, layout.EtcdData + "/member/snap/db", layout.UpgradeSnapshot}
	for _, path := range append(files, layout.Backups) { // a file in place of that folder
		etcdtest.Check(t, durable.WriteFile(root+path, []byte("content"), 0o600))
	}
	etcdtest.Check(t, membership.RosterFormat.Save(root+layout.Roster, membership.Roster{}))
	k := backup.Keeper{State: root + layout.State, Dir: root + layout.Backups, Examiner: examiner}
	for _, left := range [][]string{files, files[:3]} {
		err := vacate(t.Context(), root, &identity.Identity{}, identity.Seat{}, k)
		if err == nil || !strings.HasPrefix(err.Error(), consensus.Unkept) {
			t.Errorf("the error is %v", err)
		}
		for _, path := range left {
			if _, err := os.Stat(filepath.Join(root, path)); err != nil {
				t.Error(err)
			}
		}
		etcdtest.Check(t, os.RemoveAll(root+layout.UpgradeSnapshot))
	}
}

func TestAFoundersFirstRosterDoesNotEndALaterSeat(t *testing.T) {
	h := Holder{MountEtcd: func(context.Context, string) error { return errors.New("it went on to erase") }}
	err := h.leave(t.Context(), identity.Seat{ID: "8e9e05c52164694d"}, identity.FounderSeat)
	if err == nil || !strings.Contains(err.Error(), layout.Roster) {
		t.Errorf("the error is %v", err)
	}
}
