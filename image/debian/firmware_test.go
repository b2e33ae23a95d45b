package debian

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

func firmwareRequest() Request {
	return Request{KernelSeries: "6.12", Required: []string{"tool"}, Firmware: []string{"firmware-nic"}}
}

// useWithOnlyMain is a host as Debian's containers and cloud images are.
func (a *archive) useWithOnlyMain() {
	a.useAsMirror()
	a.useThroughAptAs("deb [signed-by=" + os.Getenv(KeyringVariable) + "] " + a.server.URL + " stable main")
}

func TestFirmwareIsFetchedAlthoughTheHostsAptLacksItsComponent(t *testing.T) {
	a := newArchive(t, slices.Concat(oldSet(), newSet())...)
	a.useWithOnlyMain()
	cache := t.TempDir()
	expect := func(lock Lock, want string) {
		t.Helper()
		tree, _, err := Fetch(t.Context(), cache, "tree", firmwareRequest(), lock)
		check(t, err)
		if got, err := os.ReadFile(filepath.Join(tree.Dir, "usr/sbin/firmware-nic")); string(got) != want {
			t.Errorf("the firmware is %q, want %q: %v", got, want, err)
		}
	}
	unpinned := lockOf(t, "libtool 1", oldKernel, oldTool)
	expect(lockOf(t, oldSet()...), "genuine 1")
	expect(unpinned, "genuine 2")

	got, err := Refresh(t.Context(), cache, firmwareRequest(), nil)
	check(t, err)
	if want := lockOf(t, newSet()...); !maps.Equal(got, want) {
		t.Errorf("the lock is %v, want %v", got, want)
	}

	a.server.Close()
	expect(lockOf(t, oldSet()...), "genuine 1")
	expect(unpinned, "genuine 2")
}

func TestWithoutFirmwareThereIsNoBuild(t *testing.T) {
	inEachForm(t, []string{"libtool 1", oldKernel, oldTool}, func(t *testing.T, _ *archive) {
		_, _, err := Fetch(t.Context(), t.TempDir(), "tree", firmwareRequest(), lockOf(t, oldSet()...))
		if err == nil || !strings.Contains(err.Error(), "a mirror that has Debian's non-free-firmware") {
			t.Errorf("the error is: %v", err)
		}
	})
}

func TestFirmwareThatDebiansKeyHasNotSignedIsRefused(t *testing.T) {
	a := newArchive(t, oldSet()...)
	a.useWithOnlyMain()
	other, err := openpgp.NewEntity("other", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	check(t, err)
	var keyring bytes.Buffer
	check(t, other.Serialize(&keyring))
	a.write("other.gpg", keyring.Bytes())
	t.Setenv(KeyringVariable, filepath.Join(a.dir, "other.gpg"))
	_, _, err = Fetch(t.Context(), t.TempDir(), "tree", firmwareRequest(), nil)
	if err == nil || !strings.Contains(err.Error(), "firmware-nic is not on offer") {
		t.Errorf("the error is: %v", err)
	}
}
