package mirrored

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/mirror"
)

// inSysfs returns a mirror whose members, on sda and sdb, are in those states. One with the state "" is not there.
func inSysfs(t *testing.T, action string, states ...string) (m *Mirror, md string) {
	sys := t.TempDir()
	md = filepath.Join(sys, "block/md127/md")
	write := func(path, content string) {
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write(md+"/sync_action", action)
	write(md+"/sync_completed", "340 / 1000")
	for i, state := range states {
		name := []string{"sda", "sdb"}[i]
		partition, member := filepath.Join(sys, "block", name, name+"2"), md+"/dev-"+name+"2"
		if state == "" {
			continue
		}
		write(partition+"/partition", "2")
		write(member+"/state", state)
		if err := os.Symlink(partition, member+"/block"); err != nil {
			t.Fatal(err)
		}
	}
	return &Mirror{array: mirror.Array{Sys: sys}, Say: func(string) {}}, md
}

func TestWhatTheNodeSaysOfItsMirror(t *testing.T) {
	for _, c := range []struct {
		action, a, b string
		code         reason.Code
		want         string
		mayRebuild   bool
	}{
		{"idle", "in_sync", "in_sync", "", "", false},
		{"resync", "in_sync", "in_sync", "", "", false},
		{"recover", "faulty,write_error,blocked", "in_sync", reason.MirrorDegraded, "only sdb is in use", true},
		{"idle", "in_sync", "", reason.MirrorDegraded, "only sda is in use", true},
		{"recover", "in_sync", "spare", reason.MirrorRebuilding, "rebuilding on sdb: 34%", false},
		{"idle", "in_sync", "spare", reason.MirrorDegraded, "the rebuild on sdb has stopped", true},
	} {
		m, _ := inSysfs(t, c.action, c.a, c.b)
		v := m.look()
		warning := v.warning()
		if reason.Of(warning) != c.code || warning != nil && !strings.Contains(warning.Error(), c.want) {
			t.Errorf("%+v: it warns %v", c, warning)
		}
		if err := v.checkRebuild(); (err == nil) != c.mayRebuild {
			t.Errorf("%+v: a rebuild gets %v", c, err)
		}
	}
}

func TestAHalfThatMissesBootFilesIsGivenUpOnlyForAWholeOneThatHasThem(t *testing.T) {
	for _, c := range []struct {
		b, failing string
		failures   int
		want       string
		refused    bool
	}{
		{"in_sync", "/dev/sdb1", 1, "in_sync in_sync", false},
		{"in_sync", "/dev/sdb1", 2, "in_sync faulty", false},
		{"in_sync", "/dev/sda1", 2, "faulty in_sync", false},
		{"in_sync", "/dev/sda1 /dev/sdb1", 4, "in_sync in_sync", true},
		{"spare", "/dev/sdb1", 2, "in_sync faulty", false},
		{"spare", "/dev/sda1", 2, "in_sync spare", true},
		{"faulty", "/dev/sda1", 2, "in_sync faulty", true},
	} {
		m, md := inSysfs(t, "idle", "in_sync", c.b)
		left := c.failures
		err := m.eachBootPartition(func(device string) error {
			if left == 0 || !slices.Contains(strings.Fields(c.failing), device) {
				return nil
			}
			left--
			return errors.New("no answer")
		})
		got := drives.Attribute(md, "dev-sda2/state") + " " + drives.Attribute(md, "dev-sdb2/state")
		if got != c.want || (err != nil) != c.refused {
			t.Errorf("%+v: the halves are %s: %v", c, got, err)
		}
	}
}
