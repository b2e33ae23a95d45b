package outfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/image/imagetest"
)

// ours is the kind of the files that begin with "own".
func ours() Kind {
	return Kind{name: "ours", is: func(f *os.File) bool {
		text, err := io.ReadAll(f)
		return err == nil && strings.HasPrefix(string(text), "own")
	}}
}

func writeNew(f *os.File) error {
	_, err := f.WriteString("own, and newer")
	return err
}

func expectContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Errorf("it holds %q, want %q: %v", got, want, err)
	}
}

func TestAnotherKindOfFileIsReplacedOnlyWithConsent(t *testing.T) {
	for name, c := range map[string]struct {
		before        string
		yes, replaced bool
	}{
		"the same kind":         {before: "own", replaced: true},
		"an empty file":         {replaced: true},
		"another kind":          {before: "thesis"},
		"another kind, and yes": {before: "thesis", yes: true, replaced: true},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "out")
			imagetest.Must(t, os.WriteFile(path, []byte(c.before), 0o600))
			err := Write(t.Context(), ui.UI{Yes: c.yes}, path, ours(), writeNew)
			if (err == nil) != c.replaced {
				t.Errorf("the error is: %v", err)
			}
			want := c.before
			if c.replaced {
				want = "own, and newer"
			}
			expectContent(t, path, want)
		})
	}
}

func TestConsentCoversAFileOnlyAsItWas(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	imagetest.Must(t, os.WriteFile(path, []byte("draft"), 0o600))
	err := Write(t.Context(), ui.UI{Yes: true}, path, ours(), func(*os.File) error {
		return os.WriteFile(path, []byte("the whole thesis"), 0o600)
	})
	if err == nil || !strings.Contains(err.Error(), "has changed meanwhile") {
		t.Errorf("the error is: %v", err)
	}
	expectContent(t, path, "the whole thesis")
}

func TestCreateOverwritesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	imagetest.Must(t, os.WriteFile(path, []byte("thesis"), 0o600))
	if _, err := Create(path); !errors.Is(err, os.ErrExist) {
		t.Errorf("the error is: %v", err)
	}
	expectContent(t, path, "thesis")
}
