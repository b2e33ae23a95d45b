package keyring

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/storage/luks"
)

// A firmware is how a machine boots: with which keys, and whether it checks signatures.
type firmware struct {
	keys       byte
	secureBoot bool
}

func on(keys byte) firmware  { return firmware{keys, true} }
func off(keys byte) firmware { return firmware{keys, false} }

// measured is what PCR 7 gets. Firmware measures the variable SecureBoot too.
func (f firmware) measured() byte {
	if f.secureBoot {
		return f.keys
	}
	return f.keys | 0x80
}

// A machine has a TPM and a disk that is sealed to it.
type machine struct {
	*testing.T
	chip       chip
	state      luks.Header
	passphrase []byte
}

func install(t *testing.T, f firmware) (*machine, *Keyring) {
	m := &machine{T: t, state: newHeader(t)}
	_, public := recoveryKey(t)
	k := New(m.state, m.chip.boot(t, f.measured()), f.secureBoot)
	imagetest.Must(t, k.Create(t.Context(), "state"))
	imagetest.Must(t, k.AddRecoveryToken(t.Context(), public))
	m.passphrase = k.Passphrase()
	return m, k
}

// boot returns why the disks are locked, if they are.
func (m *machine) boot(f firmware) (k *Keyring, why string) {
	ctx, giveUp := context.WithCancel(m.Context())
	defer giveUp()
	k = New(m.state, m.chip.boot(m.T, f.measured()), f.secureBoot)
	if err := k.Unlock(ctx, func(err error) { why = err.Error(); giveUp() }); !errors.Is(err, context.Canceled) {
		imagetest.Must(m.T, err)
	}
	return k, why
}

func (m *machine) opens(f firmware) *Keyring {
	m.Helper()
	k, why := m.boot(f)
	if !bytes.Equal(k.Passphrase(), m.passphrase) {
		m.Fatalf("with %+v it is locked: %s", f, why)
	}
	if inHeader(m.T, m.state, m.passphrase) {
		m.Fatal("the passphrase is in the clear")
	}
	return k
}

func (m *machine) staysLocked(f firmware, want string) *Keyring {
	m.Helper()
	k, why := m.boot(f)
	if k.Passphrase() != nil || !strings.Contains(why, want) {
		m.Fatalf("with %+v it should be locked, since %q; it says %q", f, want, why)
	}
	return k
}

func TestWithoutSecureBootTheDisksSurviveNewFirmwareKeys(t *testing.T) {
	m, _ := install(t, off(1))
	m.opens(off(2))
	k := m.opens(off(3))
	if _, why := unlock(t, m.state, k.tpm); why == "" {
		t.Error("the TPM unseals later in the same boot")
	}
	other := &machine{T: t, state: m.state}
	other.staysLocked(off(3), "another TPM")
}

func TestTurningSecureBootOnTightensTheSeal(t *testing.T) {
	m, _ := install(t, off(1))
	m.opens(on(2))
	m.staysLocked(on(3), "keys of Secure Boot")
	m.staysLocked(off(1), "which is now off")
	m.opens(on(2))

	// Only the recovery key loosens it again.
	k := m.staysLocked(off(2), "which is now off")
	imagetest.Must(t, k.Recover(t.Context(), m.passphrase))
	m.opens(off(3))
}
