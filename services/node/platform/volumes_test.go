package platform

import (
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAVolumeIsFoundByItsWholeLabelInEitherCase(t *testing.T) {
	const listing = "DEVNAME=/dev/sr0\nLABEL=cidata\n\nDEVNAME=/dev/vda1\nLABEL=cidata\\ 2\n\n" +
		"DEVNAME=/dev/vdb\nLABEL=x^JLABEL=cidata\n\nDEVNAME=/dev/vdc\nLABEL=CIDATA\n"
	if got := labelled(listing, "cidata"); !slices.Equal(got, []string{"/dev/sr0", "/dev/vdc"}) {
		t.Errorf("it finds %v", got)
	}
}

func TestOnlyAVolumesOwnPlainFilesAreRead(t *testing.T) {
	dir, outside := t.TempDir(), filepath.Join(t.TempDir(), "secret")
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	must(os.WriteFile(outside, []byte("x"), 0o600))
	must(os.WriteFile(filepath.Join(dir, "plain"), []byte("x"), 0o600))
	must(os.Symlink(outside, filepath.Join(dir, "link")))
	must(unix.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	for name, want := range map[string]bool{"plain": true, "link": false, "pipe": false} {
		err := readDirectory(dir, func(files fs.FS) error {
			_, err := fs.ReadFile(files, name)
			return err
		})
		if (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestTheClientFollowsNoRedirect(t *testing.T) {
	server := httptest.NewServer(http.RedirectHandler("/elsewhere", http.StatusFound))
	defer server.Close()
	_, _, err := Machine{HTTP: NewClient()}.ask(t.Context(), request{url: server.URL})
	if want := (StatusError{URL: server.URL, Code: http.StatusFound}); !errors.Is(err, want) {
		t.Errorf("it gives %v", err)
	}
}
