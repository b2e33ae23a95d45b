//go:build linux

package erofs

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/keelson-os/keelson/image/installerimage"
)

// built is where `make build` leaves its work.
const built = "../../out"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// describe returns the mode and the content of everything in dir, by path.
func describe(t testing.TB, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		must(t, err)
		content := ""
		switch info.Mode().Type() {
		case fs.ModeSymlink:
			content, err = os.Readlink(path)
			must(t, err)
		case 0:
			data, err := os.ReadFile(path)
			must(t, err)
			content = fmt.Sprintf("%d bytes, %x", len(data), sha256.Sum256(data))
		}
		name, err := filepath.Rel(dir, path)
		found[name] = fmt.Sprint(info.Mode(), " ", content)
		return err
	}))
	return found
}

func requireSameTree(t testing.TB, want, got string) {
	t.Helper()
	if diff := cmp.Diff(describe(t, want), describe(t, got)); diff != "" {
		t.Fatalf("the trees differ (-packed +unpacked):\n%s", diff)
	}
}

func TestTheReleaseUnpacksToTheTreeThatItWasMadeFrom(t *testing.T) {
	disk, err := os.Open(filepath.Join(built, "keelson-"+runtime.GOARCH+".raw"))
	if err != nil {
		t.Fatalf("run make build first: %v", err)
	}
	defer disk.Close()
	image, err := installerimage.Read(disk)
	must(t, err)
	dir, start := t.TempDir(), time.Now()
	must(t, Unpack(image.Root, dir, os.Getuid(), os.Getgid()))
	t.Logf("unpacked in %s", time.Since(start))
	requireSameTree(t, filepath.Join(built, "cache/root"), dir)
}
