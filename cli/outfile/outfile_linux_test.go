package outfile

import (
	"os"
	"testing"

	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/image/imagetest"
)

func TestAFileThatArrivesJustBeforeTheRenameIsPutBack(t *testing.T) {
	t.Chdir(t.TempDir())
	imagetest.Must(t, os.WriteFile("out", []byte("own"), 0o600))
	imagetest.Must(t, os.WriteFile("foreign", []byte("thesis"), 0o600))
	written := false
	// The foreign file takes the name while the one before it is being looked at, for the last time.
	kind := Kind{name: "ours", is: func(f *os.File) bool {
		own := ours().is(f)
		if own && written {
			imagetest.Must(t, os.Rename("foreign", "out"))
		}
		return own
	}}
	err := Write(t.Context(), ui.UI{}, "out", kind, func(f *os.File) error {
		written = true
		return writeNew(f)
	})
	if err == nil {
		t.Error("there was no error")
	}
	expectContent(t, "out", "thesis")
}
