package backups

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/cli/nodetest"
)

func TestAFileThatHasAVolumeWhichTheNewBackupLacksIsKept(t *testing.T) {
	l := newLab(t)
	whole, partial := l.file("db", "web"), l.file("db", lost)
	for name, c := range map[string]struct {
		older, newer []byte
		kept         bool
	}{
		"partial over whole":        {whole, partial, true},
		"the state over whole":      {whole, l.Backup(), true},
		"partial over a cut one":    {whole[:len(whole)-4096], partial, true},
		"partial over the same":     {l.file("db", lost), partial, false},
		"partial over the state":    {l.Backup(), partial, false},
		"whole, and a claim is out": {whole, l.file("db"), true},
		"whole over the same":       {whole, l.file("db", "web"), false},
		"whole, with a new claim":   {whole, l.file("db", "new", "web"), false},
		"whole over a cut state":    {whole[:1100], l.file("db", "web"), true},
	} {
		path := l.write(c.older)
		nodetest.Must(t, Save(t.Context(), l.Conn(), path, func(out *os.File) error {
			_, err := out.Write(c.newer)
			return err
		}))
		if got, err := os.ReadFile(path); !bytes.Equal(got, c.newer) {
			t.Errorf("%s: the new backup is not saved: %v", name, err)
		}
		kept, err := filepath.Glob(path + ".older-*")
		if err != nil || (len(kept) == 1) != c.kept {
			t.Errorf("%s: it has kept %v: %v", name, kept, err)
		}
		for _, file := range kept {
			l.wantSaid("It is kept as " + file)
			if got, err := os.ReadFile(file); !bytes.Equal(got, c.older) {
				t.Errorf("%s: %s is not the older backup: %v", name, file, err)
			}
		}
	}
}

func TestAKeptFileIsNamedByItsBackupsTimeAndReplacesNoOther(t *testing.T) {
	l := newLab(t)
	older, newer := l.file("db", "web"), l.file("db")
	path := l.write(nil)
	for _, suffix := range []string{".older-20260101T010000Z", ".older-20260101T010000Z-2"} {
		nodetest.Must(t, os.WriteFile(path, older, 0o600))
		nodetest.Must(t, Save(t.Context(), l.Conn(), path, func(out *os.File) error {
			_, err := out.Write(newer)
			return err
		}))
		l.wantSaid("only backup of 1 volume that the new one lacks, such as web. It is kept as " + path + suffix + ".")
	}
}
