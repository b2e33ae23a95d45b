package main

import (
	"os"
	"strings"
	"testing"
)

func TestAFileThatArrivesJustBeforeTheRenameIsPutBack(t *testing.T) {
	d := newDesk(t)
	d.write("out", []byte("own"))
	d.write("new", []byte("own, and newer"))
	d.write("foreign", []byte(thesis))
	// The foreign file takes the name while the one before it is being looked at, for the last time.
	kind := fileKind{"ours", func(f *os.File) bool {
		own := strings.HasPrefix(string(d.read(f.Name())), "own")
		if own {
			d.must(os.Rename("foreign", "out"))
		}
		return own
	}}
	if err := (licence{kind: kind}).install("new", "out"); err == nil {
		t.Error("there was no error")
	}
	d.holds("out", []byte(thesis))
	d.holds("new", []byte("own, and newer"))
}
