package restore

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/volumerestore"
)

func TestADamagedPackInAFileIsNamedBeforeTheQuestion(t *testing.T) {
	c, a, o := newCluster(t)
	a.backup = withVolumes(t, c, o)
	c.Add(a)
	file, err := os.ReadFile(o.Backup)
	nodetest.Must(t, err)
	file = bytes.Replace(file, []byte("\x00pack\x00"), []byte("\x00PACK\x00"), 1)
	nodetest.Must(t, os.WriteFile(o.Backup, file, 0o600))
	unasked := c.Conn()
	unasked.UI.Yes = false
	nodetest.WantError(t, FromBackup(t.Context(), unasked, io.Discard, o), "pass --yes")
	_, why, _ := strings.Cut(c.Said(), "lacks the data of shop/whole (pvc-whole): ")
	if line, _, _ := strings.Cut(why, "\n"); !strings.HasSuffix(line, "is damaged") {
		t.Errorf("it said: %s", c.Said())
	}
	c.WantEvents()
}

func TestADamagedFileIsNotSuggestedForItsDamagedVolumes(t *testing.T) {
	c, _, o := newCluster(t)
	withVolumes(t, c, o)
	b, err := openBackup(t.Context(), c.Conn(), o.Source)
	nodetest.Must(t, err)
	defer b.opened.Close()
	r := restore{Options: o, cluster: c.Conn(), backup: b}
	r.data, err = r.examineData(t.Context(), nil)
	nodetest.Must(t, err)
	for volume, damaged := range map[string]bool{"pvc-torn": true, "pvc-whole": false} {
		rows := []volumerestore.Row{{Volume: volume, Result: volumerestore.Failed}}
		said := r.withAdviceOnFailures(errors.New("failed"), rows).Error()
		if strings.Contains(said, o.Backup) == damaged || strings.Contains(said, "another backup") != damaged {
			t.Errorf("%s: %s", volume, said)
		}
	}
}
