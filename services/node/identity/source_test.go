package identity

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
)

func TestASeedThatIsNotThereIsToldFromOneThatCannotBeUsed(t *testing.T) {
	valid := string(*joiningSeed(t, "a"))
	for name, c := range map[string]struct {
		files map[string]string
		want  reason.Code
	}{
		"an empty volume":       {nil, reason.NoSeed},
		"a cloud-config":        {map[string]string{"user-data": "#cloud-config\n"}, reason.NoSeed},
		"a broken seed":         {map[string]string{seed.FileName: "{", "user-data": valid}, reason.SeedUnusable},
		"a seed as user-data":   {map[string]string{"user-data": valid}, ""},
		"beside a cloud-config": {map[string]string{seed.FileName: valid, "user-data": "#cloud-config\n"}, ""},
	} {
		dir := t.TempDir()
		for file, content := range c.files {
			if err := os.WriteFile(filepath.Join(dir, file), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		source := Source(func(context.Context) ([]byte, error) { return readCloudData(os.DirFS(dir)) })
		if err := source.search(t.Context()).Err; reason.Of(err) != c.want || (err == nil) != (c.want == "") {
			t.Errorf("%s gives %v, with the code %q", name, err, reason.Of(err))
		}
	}
}

func TestALaterSourceIsAskedOnlyIfTheEarlierOnesHaveNoSeed(t *testing.T) {
	failing := func(err error) Source { return func(context.Context) ([]byte, error) { return nil, err } }
	last := func(context.Context) ([]byte, error) { return []byte("seed"), nil }
	if data, err := firstOf(failing(fs.ErrNotExist), last)(t.Context()); err != nil || string(data) != "seed" {
		t.Errorf("after a source with none: %q, %v", data, err)
	}
	if data, err := firstOf(failing(unix.EIO), last)(t.Context()); !errors.Is(err, unix.EIO) {
		t.Errorf("after a source that fails: %q, %v", data, err)
	}
}

func TestOnlyTheFirstAdopterIsAccepted(t *testing.T) {
	var a Adoption
	if a.Give(seed.Seed{}) == nil {
		t.Error("a node that is not waiting takes a seed")
	}
	_, adopted := a.open()
	if err := a.Give(seed.Seed{Name: "first"}); err != nil {
		t.Fatal(err)
	}
	if a.Give(seed.Seed{Name: "second"}) == nil {
		t.Error("a second seed is taken")
	}
	if code, taken := a.State(); code != "" || taken.Name != "first" || (<-adopted).Name != "first" {
		t.Errorf("the code is %q, and the seed %v", code, taken)
	}
}
