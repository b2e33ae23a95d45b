package backups

import (
	"bytes"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/nodetest"
)

func (l *lab) volumeCells() []string {
	all, err := List(l.t.Context(), l.Conn(), l.place)
	nodetest.Must(l.t, err)
	var cells []string
	for _, b := range all {
		cells = append(cells, b.Cells()[len(strings.Fields(Header))-1])
	}
	return cells
}

func manifestOf(name string) string { return strings.TrimSuffix(name, ".backup") + ".volumes" }

func TestTheBucketsListSaysWhichBackupsHaveTheirVolumes(t *testing.T) {
	l := newLab(t)
	l.s3.Set(name, l.Backup())
	l.upload()
	l.upload("db", lost)
	l.s3.Set(manifestOf(l.upload("db")), []byte("damaged"))
	l.s3.Set(l.upload("half-deleted"), nil)
	l.begin()
	want := []string{"-", "0 (0)", "1 of 2 (partial)", "unreadable", "unfinished"}
	if got := l.volumeCells(); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	l.wantSaid("Not all volumes are listed")
}

func TestFetchMakesOneFileOfABackupInTheBucket(t *testing.T) {
	l := newLab(t)
	name, path := l.upload("db", lost), filepath.Join(t.TempDir(), "out")
	unasked := l.Conn()
	unasked.UI.Yes = false
	for range 2 { // It replaces a file of its own kind.
		nodetest.Must(t, Fetch(t.Context(), unasked, l.place, name, path))
	}
	l.wantSaid("It holds 1 volume")
	l.wantSaid("it lacks the volume lost")
	fetched, err := os.ReadFile(path)
	nodetest.Must(t, err)

	l.s3.Set(l.packOf("db"), []byte("damaged"))
	nodetest.WantError(t, Fetch(t.Context(), l.Conn(), l.place, name, path), "is damaged")
	if after, err := os.ReadFile(path); !bytes.Equal(after, fetched) {
		t.Errorf("the file from before is lost: %v", err)
	}
	if got, _ := l.verify(l.source(path, "")); !strings.HasPrefix(got, "shop/db=verified") {
		t.Errorf("the file has %q", got)
	}

	_, unfinished := l.begin()
	nodetest.Must(t, Fetch(t.Context(), l.Conn(), l.place, unfinished, path))
	l.wantSaid(unfinished + " is unfinished")
}

func TestDeletingInTheBucketFreesPacksAndCanBeRunAgain(t *testing.T) {
	l := newLab(t)
	old, newest := l.upload("gone"), l.upload("db")
	l.s3.Refuse(func(method, name string) bool { return method == http.MethodDelete && path.Dir(name) != "." })
	nodetest.WantError(t, Delete(t.Context(), l.Conn(), l.place, []string{old}), "can be run again")
	l.s3.Refuse(nil)
	nodetest.Must(t, Delete(t.Context(), l.Conn(), l.place, []string{old}))
	l.wantSaid("deleted 1 pack")
	if got := l.s3.Names(); !slices.Equal(got, []string{newest, manifestOf(newest), l.packOf("db")}) {
		t.Errorf("the bucket has %v", got)
	}

	l.begin()
	nodetest.Must(t, Delete(t.Context(), l.Conn(), l.place, []string{newest}))
	l.wantSaid("is unfinished, and may need them")
}
