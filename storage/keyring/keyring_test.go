package keyring

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"
	"github.com/google/go-tpm/tpm2/transport/linuxudstpm"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/luks"
	"github.com/keelson-os/keelson/storage/tpm"
)

// reaper waits for every child of the test.
var reaper = sync.OnceValue(func() *process.Reaper { return process.NewReaper("") })

func newHeader(t *testing.T) luks.Header {
	h := luks.Header{Device: filepath.Join(t.TempDir(), "partition")}
	h.Run = func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error) {
		return reaper().RunAs(ctx, "/sbin/"+name, input, name, append(args, "--disable-locks")...)
	}
	imagetest.Must(t, os.WriteFile(h.Device, nil, 0o600), os.Truncate(h.Device, 16<<20))
	return h
}

func noTPM() (transport.TPMCloser, error) { return nil, tpm.ErrAbsent }

// A chip is a software TPM.
type chip struct {
	memory string
	off    func()
}

// boot cuts the power if need be, and has the firmware measure its keys.
func (c *chip) boot(t *testing.T, keys byte) tpm.Device {
	if c.off == nil {
		c.memory = t.TempDir()
		t.Cleanup(func() { c.off() })
	} else {
		c.off()
	}
	dir, err := os.Open(t.TempDir()) // its path may be too long for a socket's
	imagetest.Must(t, err)
	cmd := exec.CommandContext(t.Context(), "swtpm", "socket", "--tpm2", "--tpmstate", "dir="+c.memory,
		"--server", "type=unixio,path=s", "--flags", "not-need-init,startup-clear")
	cmd.Dir = dir.Name()
	imagetest.Must(t, cmd.Start())
	c.off = sync.OnceFunc(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), dir.Close() }) // we end it ourselves
	device := func() (transport.TPMCloser, error) {
		return linuxudstpm.Open(fmt.Sprintf("/proc/self/fd/%d/s", dir.Fd()))
	}
	graphtest.Eventually(t, time.Minute, func() error {
		conn, err := device()
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = tpm2.PCRExtend{
			PCRHandle: tpm2.AuthHandle{Handle: 7, Auth: tpm2.PasswordAuth(nil)},
			Digests: tpm2.TPMLDigestValues{
				Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: bytes.Repeat([]byte{keys}, 32)}},
			},
		}.Execute(conn)
		return err
	})
	return device
}

// unlock returns why the keyring is locked, if it is.
func unlock(t *testing.T, state luks.Header, device tpm.Device) (k *Keyring, why string) {
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	k = New(state, device, true)
	if err := k.Unlock(ctx, func(err error) { why = err.Error(); giveUp() }); !errors.Is(err, context.Canceled) {
		imagetest.Must(t, err)
	}
	return k, why
}

func recoveryKey(t *testing.T) (*ecdh.PrivateKey, []byte) {
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	imagetest.Must(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	imagetest.Must(t, err)
	return key, public
}

func inHeader(t *testing.T, h luks.Header, secret []byte) bool {
	data, err := os.ReadFile(h.Device)
	imagetest.Must(t, err)
	return bytes.Contains(data, secret)
}

func TestOnlyTheSameTPMAndBootOrTheRecoveryKeyUnlocks(t *testing.T) {
	state, own, other := newHeader(t), &chip{}, &chip{}
	recovery, public := recoveryKey(t)
	device := own.boot(t, 1)
	first := New(state, device, true)
	imagetest.Must(t, first.Create(t.Context(), "state"))
	imagetest.Must(t, first.AddRecoveryToken(t.Context(), public))
	if s := first.Status(); s.Warning() != "" || !s.Has.TPM || inHeader(t, state, first.Passphrase()) {
		t.Fatalf("it is not sealed: %+v", s)
	}
	if _, why := unlock(t, state, device); why == "" {
		t.Error("the TPM unseals later in the same boot")
	}
	for range 5 { // more than the wrong guesses that swtpm allows
		if k, why := unlock(t, state, own.boot(t, 1)); !bytes.Equal(k.Passphrase(), first.Passphrase()) {
			t.Fatalf("after a power cut: %s", why)
		}
	}
	if _, why := unlock(t, state, own.boot(t, 2)); !strings.Contains(why, "Secure Boot") {
		t.Errorf("with other keys in the firmware: %q", why)
	}

	k, why := unlock(t, state, other.boot(t, 1))
	if !strings.Contains(why, "another TPM") || k.Recover(t.Context(), []byte("a guess")) == nil || !k.Status().Locked {
		t.Fatalf("with another TPM: %q, %+v", why, k.Status())
	}
	passphrase, err := escrow.Unwrap(k.Status().Wrapped, recovery)
	imagetest.Must(t, err, k.Recover(t.Context(), passphrase), k.Unlock(t.Context(), func(err error) { t.Error(err) }))
	if _, why := unlock(t, state, other.boot(t, 1)); why != "" {
		t.Errorf("it was not sealed afresh: %s", why)
	}

	k, _ = unlock(t, state, noTPM)
	imagetest.Must(t, k.Recover(t.Context(), passphrase), k.AddRecoveryToken(t.Context(), public))
	if !strings.Contains(k.Status().Warning(), "locked again") || inHeader(t, state, passphrase) {
		t.Errorf("with its TPM gone: %+v", k.Status())
	}
}

func TestANodeThatGetsATPMSealsItsPassphrase(t *testing.T) {
	k, _ := owned(t)
	if !strings.Contains(k.Status().Warning(), "whoever holds a disk can read it") {
		t.Errorf("with no TPM: %+v", k.Status())
	}
	c := &chip{}
	later, _ := unlock(t, k.state, c.boot(t, 1))
	imagetest.Must(t, later.AddRecoveryToken(t.Context(), k.tokens[recoveryToken].For))
	later, why := unlock(t, k.state, c.boot(t, 1))
	if !bytes.Equal(later.Passphrase(), k.Passphrase()) || inHeader(t, k.state, k.Passphrase()) {
		t.Errorf("once it has a TPM: %s", why)
	}
}

func TestAHeaderFromElsewhereIsRefused(t *testing.T) {
	newer, weak := newHeader(t), newHeader(t)
	imagetest.Must(t, newer.Format(t.Context(), []byte("x"), "newer"))
	_, err := weak.Run(t.Context(), []byte("x"), "cryptsetup", "luksFormat", "-q", "--key-file=-",
		"--cipher=aes-cbc-plain", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000", "--offset=16384", weak.Device)
	imagetest.Must(t, err)
	imagetest.Must(t, newer.SetToken(t.Context(), 1, []byte(`{"type":"keelson-tpm","keyslots":["0"],"version":2}`)))
	for want, h := range map[string]*luks.Header{"version 2": &newer, "aes-cbc-plain": &weak} {
		if err := New(*h, noTPM, false).Unlock(t.Context(), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got: %v", want, err)
		}
		err := CheckHeader(t.Context(), *h)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("as another volume: want %q, got: %v", want, err)
		}
	}
}

func TestEachWeaknessOfTheDisksHasItsOwnCodeAndWarning(t *testing.T) {
	sealed, both := config.Require{TPM: true}, config.Require{TPM: true, SecureBoot: true}
	for _, c := range []struct {
		status Status
		want   reason.Code
	}{
		{Status{Has: both}, ""},
		{Status{Has: both, Unsealed: tpm.ErrAbsent, Locked: true}, ""},
		{Status{Has: both, Unsealed: tpm.ErrAbsent}, reason.DisksWillLock},
		{Status{Unsealed: tpm.ErrAbsent}, reason.DisksNotSealed},
		{Status{Has: sealed}, reason.SecureBootOff},
	} {
		if got := c.status.WarningCode(); got != c.want || (c.status.Warning() == "") != (c.want == "") {
			t.Errorf("%+v gives %q, %q", c.status, got, c.status.Warning())
		}
	}
}
