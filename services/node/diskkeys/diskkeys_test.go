package diskkeys

import (
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2/transport"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/bootinfo"
	"github.com/keelson-os/keelson/storage/keyring"
	"github.com/keelson-os/keelson/storage/luks"
	"github.com/keelson-os/keelson/storage/tpm"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestASeedThatCouldNotBeOverwrittenIsNotRemoved(t *testing.T) {
	// Not even root can write to a directory, and an empty one can be removed.
	path := filepath.Join(t.TempDir(), seed.FileName)
	must(t, os.Mkdir(path, 0o700))
	if eraseSeed(path) == nil {
		t.Error("it counts as erased")
	}
	if _, err := os.Stat(path); err != nil {
		t.Errorf("no later try can overwrite it: %v", err)
	}
}

func TestTheNoteOfTheInstallerImageLastsUntilAReset(t *testing.T) {
	path := filepath.Join(t.TempDir(), bootinfo.File)
	owned := bootinfo.Info{Owner: seed.Owner{Image: []byte("ours")}}
	must(t, os.Symlink(path, path)) // it cannot be read, and can be replaced
	if saveBootInfo(path, owned) == nil {
		t.Error("boot info that could not be read was replaced")
	}
	must(t, bootinfo.Format.Save(path, bootinfo.Info{InstallerImage: "stick"}))
	for _, step := range []struct {
		info bootinfo.Info
		want string
	}{{owned, "stick"}, {bootinfo.Info{}, ""}} {
		must(t, saveBootInfo(path, step.info))
		if got, err := bootinfo.Format.Load(path); err != nil || got.InstallerImage != step.want {
			t.Errorf("the installer image is %q, and should be %q: %v", got.InstallerImage, step.want, err)
		}
	}
}

func TestWhatStoresAUsersDataWaitsForTheRecoveryToken(t *testing.T) {
	var failing atomic.Bool
	reaper := process.NewReaper("")
	header := luks.Header{Device: filepath.Join(t.TempDir(), "state")}
	header.Run = func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error) {
		if failing.Load() {
			return nil, errors.New("the disk does not answer")
		}
		return reaper.RunAs(ctx, "/sbin/"+name, input, name, append(args, "--disable-locks")...)
	}
	must(t, os.WriteFile(header.Device, make([]byte, 16<<20), 0o600))
	keys := keyring.New(header, func() (transport.TPMCloser, error) { return nil, tpm.ErrAbsent }, false)
	must(t, keys.Create(t.Context(), "state"))
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	must(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	must(t, err)

	failing.Store(true)
	self, given := graphtest.Given("identity", &identity.Identity{Owner: seed.Owner{RecoveryEncryption: public}})
	recoverable, found := graph.NewValue[Recoverable]("the token"), make(chan []byte, 1)
	store := graph.Service{Name: "store", Needs: graph.Keys(recoverable), Run: func(ctx context.Context) error {
		wrapped, _ := keyring.WrappedIn(ctx, header)
		found <- wrapped
		return nil
	}}
	g := graphtest.Run(t, given, (&Keys{Keyring: keys}).RecoveryToken(self, recoverable), store)
	graphtest.Eventually(t, time.Minute, func() error {
		all, _ := g.Statuses()
		if s, _ := graph.Find(all, "recovery-token"); s.LastError == "" {
			return errors.New("it has not failed")
		}
		return nil
	})
	failing.Store(false)
	if <-found == nil {
		t.Error("it started before there was a token")
	}
}
