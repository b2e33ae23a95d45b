package update

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/signing"
	"github.com/keelson-os/keelson/image/uki"
	"github.com/keelson-os/keelson/storage/esp"
	"github.com/keelson-os/keelson/storage/slot"
)

// A directory stands for the EFI system partition. Only its Replace is safe from a power cut, so nothing else may touch
// the loader.
type directory struct {
	t    *testing.T
	path string
	// cut makes Replace end before it has changed anything.
	cut bool
}

func (d *directory) Read(use func(string) error) error { return use(d.path) }

func (d *directory) Write(_ context.Context, use func(string) error) error {
	before := d.file(esp.Loader)
	err := use(d.path)
	if !bytes.Equal(d.file(esp.Loader), before) {
		d.t.Error("the loader was changed in a way that a power cut could tear")
	}
	return err
}

func (d *directory) Replace(_ context.Context, name string, data []byte) error {
	if d.cut {
		return errors.New("the power is cut")
	}
	return os.WriteFile(filepath.Join(d.path, name), data, 0o600)
}

func (d *directory) file(name string) []byte {
	data, _ := os.ReadFile(filepath.Join(d.path, name))
	return data
}

// running returns the loader's update for a machine that runs a kernel image from slot B.
func running(t *testing.T, kernel, loader []byte, good slot.Slot) (loaderUpdate, *directory) {
	t.Helper()
	d := &directory{t: t, path: t.TempDir()}
	imagetest.Must(t, os.CopyFS(d.path, fstest.MapFS{
		slot.ChoiceFile: {Data: slot.Choice{Good: good}.Encode()},
		slot.B.Kernel(): {Data: kernel},
		esp.Loader:      {Data: loader},
	}))
	return loaderUpdate{boot: d, running: slot.B, secureBoot: true, say: func(string) {}}, d
}

func TestTheLoaderIsReplacedOnlyByOneThatWillStartAndUnseal(t *testing.T) {
	must := func(data []byte, err error) []byte {
		imagetest.Must(t, err)
		return data
	}
	key, other := imagetest.Key(t), imagetest.Key(t)
	unsigned, _ := imagetest.Parts(t)
	kernel := must(uki.Sign(unsigned, key))
	carried := must(uki.CarriedLoader(bytes.NewReader(kernel)))
	rotated := must(signing.WithSignature(kernel, must(other.Signature(kernel))))
	old, same := imagetest.Loader(t, "old"), imagetest.Loader(t, "tiny")
	signedOld := must(key.Sign(old))
	for name, c := range map[string]struct {
		kernel, installed []byte
		onTrial           bool
		insecure          bool
		replaced          bool
		problem           string
	}{
		"an older one":           {kernel: kernel, installed: signedOld, replaced: true},
		"a damaged one":          {kernel: kernel, installed: []byte("junk"), replaced: true},
		"the same, but unsigned": {kernel: kernel, installed: same, insecure: true, replaced: true},
		"the same":               {kernel: kernel, installed: must(key.Sign(same))},
		"a fresh disk image":     {kernel: unsigned, installed: same, insecure: true},
		"during a trial":         {kernel: kernel, installed: signedOld, onTrial: true},
		"after a rotation":       {kernel: rotated, installed: must(other.Sign(same))},
		"by a former key":        {kernel: rotated, installed: must(other.Sign(old)), problem: "has not signed"},
		"by the first CLI":       {kernel: must(key.Sign(unsigned)), installed: signedOld, problem: "has not signed"},
		"sealed to another key":  {kernel: kernel, installed: must(other.Sign(old)), problem: "would not unseal"},
	} {
		good := slot.B
		if c.onTrial {
			good = slot.A
		}
		u, d := running(t, c.kernel, c.installed, good)
		u.secureBoot = !c.insecure
		err := u.run(t.Context())
		if (err == nil) != (c.problem == "") || (err != nil && !strings.Contains(err.Error(), c.problem)) {
			t.Errorf("%s: %v", name, err)
		}
		want := c.installed
		if c.replaced {
			want = carried
		}
		if !bytes.Equal(d.file(esp.Loader), want) {
			t.Errorf("%s: the loader is %q", name, loaderName(d.file(esp.Loader)))
		}
	}
}

func TestALoaderUpdateThatWasCutShortIsFinishedAtTheNextBoot(t *testing.T) {
	kernel, _ := imagetest.Parts(t)
	u, d := running(t, kernel, imagetest.Loader(t, "old"), slot.B)
	d.cut = true
	if u.run(t.Context()) == nil || loaderName(d.file(esp.Loader)) != "systemd-boot old" {
		t.Fatal("the old loader has not outlasted the cut")
	}
	d.cut = false
	for range 2 {
		imagetest.Must(t, u.run(t.Context()))
	}
	state, err := readSlots(d.path, slot.B)
	imagetest.Must(t, err)
	previous := loaderName(d.file(previousLoader))
	if state.Loader != "systemd-boot tiny" || previous != "systemd-boot old" {
		t.Errorf("the loader is %q, and the previous one %q", state.Loader, previous)
	}
}
