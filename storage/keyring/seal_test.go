package keyring

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/storage/tpm"
)

func (m *machine) prepare(k *Keyring, within time.Duration) {
	m.Helper()
	if needed, err := k.PrepareFirmwareUpdate(m.Context(), within); err != nil || !needed {
		m.Fatalf("a preparation is needed: %t, %v", needed, err)
	}
}

func (m *machine) token() token {
	tokens, err := readTokens(m.Context(), m.state)
	imagetest.Must(m.T, err)
	return tokens[sealedToken]
}

func (m *machine) warns(k *Keyring, want reason.Code) {
	m.Helper()
	if s := k.Status(); s.WarningCode() != want || (s.Warning() == "") != (want == "") {
		m.Fatalf("it warns of %q, %q; want %q", s.WarningCode(), s.Warning(), want)
	}
}

// pass moves the TPM's clock on, with TPM2_ClockSet.
func pass(t *testing.T, device tpm.Device, d time.Duration) {
	now, err := device.Clock()
	imagetest.Must(t, err)
	command, err := binary.Append(nil, binary.BigEndian, struct {
		Tag      tpm2.TPMST
		Size     uint32
		Code     tpm2.TPMCC
		Owner    tpm2.TPMHandle
		AuthSize uint32
		Session  tpm2.TPMHandle
		Password [5]byte
		Clock    tpm.Clock
	}{tpm2.TPMSTSessions, 35, tpm2.TPMCCClockSet, tpm2.TPMRHOwner, 9, tpm2.TPMRSPW, [5]byte{}, now.Add(d)})
	imagetest.Must(t, err)
	conn, err := device()
	imagetest.Must(t, err)
	defer conn.Close()
	reply, err := conn.Send(command)
	if err != nil || binary.BigEndian.Uint32(reply[6:]) != 0 {
		t.Fatalf("set the clock: %x, %v", reply, err)
	}
	_, err = tpm2.Shutdown{ShutdownType: tpm2.TPMSUClear}.Execute(conn) // swtpm saves its clock only then
	imagetest.Must(t, err)
}

func TestAPreparedMachineSurvivesOneFirmwareUpdate(t *testing.T) {
	m, _ := install(t, on(1))
	m.staysLocked(on(2), "keys of Secure Boot")
	k := m.opens(on(1))
	m.warns(k, "")
	m.prepare(k, time.Hour)
	m.warns(k, reason.FirmwareUpdatePrepared)
	if _, why := unlock(t, m.state, k.tpm); why == "" {
		t.Error("the TPM unseals later in the same boot")
	}

	m.warns(m.opens(on(1)), reason.FirmwareUpdatePrepared) // the update has not come yet
	m.staysLocked(off(2), "which is now off")
	m.warns(m.opens(on(2)), "")
	m.staysLocked(on(3), "keys of Secure Boot")
	m.staysLocked(on(1), "keys of Secure Boot")
	m.opens(on(2))
}

func TestTheTPMEndsAPreparationEvenForACopyOfTheHeader(t *testing.T) {
	m, k := install(t, on(1))
	m.prepare(k, 24*time.Hour)
	copied := m.token().AnyState
	device := m.chip.boot(t, off(9).measured())
	pass(t, device, 23*time.Hour)
	if _, err := device.Unseal(copied); err != nil {
		t.Errorf("in time: %v", err)
	}
	pass(t, device, 3*time.Hour)
	for _, until := range []tpm.Clock{copied.Until, copied.Until.Add(MaxPreparation), 0} {
		copied.Until = until
		if _, err := device.Unseal(copied); err == nil {
			t.Errorf("too late, with the deadline %d: it opens", until)
		}
	}
	m.staysLocked(on(2), "has run out")
	m.warns(m.opens(on(1)), "")
	if m.token().AnyState.Private != nil {
		t.Error("the seal that has run out is still there")
	}
}

func TestARunningNodeRemovesAPreparationWhenItsTimeIsOver(t *testing.T) {
	m, k := install(t, on(1))
	k.changing.Lock()
	err := k.prepare(t.Context(), 50*time.Millisecond)
	prepared := m.token()
	k.changing.Unlock()
	if err != nil || prepared.AnyState.Private == nil {
		t.Fatalf("it is not prepared: %v", err)
	}
	graphtest.Eventually(t, 10*time.Second, func() error {
		k.changing.Lock()
		defer k.changing.Unlock()
		if m.token().AnyState.Private != nil {
			return errors.New("the seal for any state is still there")
		}
		return nil
	})
	m.warns(k, "")
	m.opens(on(1))
}

func TestAPreparationCanBeCancelled(t *testing.T) {
	m, k := install(t, on(1))
	m.prepare(k, time.Hour)
	m.prepare(k, 0)
	m.warns(k, "")
	locked := m.staysLocked(on(2), "keys of Secure Boot")
	if _, err := locked.PrepareFirmwareUpdate(t.Context(), time.Hour); err == nil {
		t.Error("a locked machine was prepared")
	}
}

func TestAPreparationOutlastsNewKeysOfTheOwners(t *testing.T) {
	m, k := install(t, on(1))
	m.prepare(k, time.Hour)
	imagetest.Must(t, k.SealFor(t.Context(), stateAfter(2)))
	k.Journal = filepath.Join(t.TempDir(), "journal")
	_, public := recoveryKey(t)
	imagetest.Must(t, k.Replace(t.Context(), public, Volumes{Data: tokenless(t, k)}, func(string) {}))
	m.passphrase = k.Passphrase()
	m.warns(m.opens(on(2)), reason.FirmwareUpdatePrepared)
	m.opens(on(3))
}

func TestOnlyDisksThatDependOnTheFirmwareArePrepared(t *testing.T) {
	_, alone := install(t, off(1))
	unsealed, _ := owned(t)
	for name, k := range map[string]*Keyring{"no Secure Boot": alone, "no TPM": unsealed} {
		before := k.Status().Warning()
		needed, err := k.PrepareFirmwareUpdate(t.Context(), time.Hour)
		if err != nil || needed || k.Status().Warning() != before {
			t.Errorf("with %s: %t, %v, %+v", name, needed, err, k.Status())
		}
	}
	for _, within := range []time.Duration{-time.Hour, time.Second, MaxPreparation + time.Second} {
		if _, err := alone.PrepareFirmwareUpdate(t.Context(), within); err == nil {
			t.Errorf("%s is accepted", within)
		}
	}
}

// firstRelease is all that the release 1c1206f writes in its token, and all that it reads.
type firstRelease struct {
	Type     string   `json:"type"`
	Keyslots []string `json:"keyslots"`
	Version  int      `json:"version"`
	Sealed   struct {
		Public  []byte `json:"public"`
		Private []byte `json:"private"`
	} `json:"sealed"`
}

func (m *machine) firstReleasesToken() (old firstRelease) {
	raw, err := m.state.Tokens(m.Context())
	imagetest.Must(m.T, err)
	imagetest.Must(m.T, json.Unmarshal(raw[sealedToken], &old))
	return old
}

// opensAfterARollback uses that release's one seal, with its one policy: PCRs 7 and 15.
func (m *machine) opensAfterARollback(f firmware) {
	m.Helper()
	old := m.firstReleasesToken()
	sealed := tpm.Sealed{Public: old.Sealed.Public, Private: old.Sealed.Private}
	got, err := m.chip.boot(m.T, f.measured()).Unseal(sealed)
	if old.Version != 1 || !bytes.Equal(got, m.passphrase) {
		m.Fatalf("the first release finds version %d with %+v: %v", old.Version, f, err)
	}
}

func TestDisksOfTheFirstReleaseAreMigratedAndCanGoBack(t *testing.T) {
	for _, f := range []func(byte) firmware{on, off} {
		m, _ := install(t, f(1))
		old := m.firstReleasesToken()
		old.Keyslots = []string{"0"}
		encoded, err := json.Marshal(old)
		imagetest.Must(t, err)
		imagetest.Must(t, m.state.SetToken(t.Context(), sealedToken, encoded))
		m.staysLocked(f(2), "keys of Secure Boot")

		k := m.opens(f(1))
		if k.secureBoot {
			m.staysLocked(off(1), "which is now off")
			m.prepare(m.opens(f(1)), time.Hour)
		}
		m.opensAfterARollback(f(1))
		m.opens(f(2))
		m.opensAfterARollback(f(2))
	}
}

func TestAnEditedHeaderLoosensNoSeal(t *testing.T) {
	for name, edit := range map[string]func(*token){
		"no Secure Boot": func(t *token) { t.SecureBoot = false },
		"a preparation":  func(t *token) { t.AnyState.Until = 1 << 40 },
		"another state": func(t *token) {
			t.Also = []tpm.Sealed{{Policy: tpm.Policy{State: stateAfter(2)}}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, _ := install(t, on(1))
			edited := m.token()
			edit(&edited)
			imagetest.Must(t, edited.store(t.Context(), m.state, sealedToken))
			k := m.opens(on(1))
			k.Journal = filepath.Join(t.TempDir(), "journal")
			_, public := recoveryKey(t)
			imagetest.Must(t, k.Replace(t.Context(), public, Volumes{Data: tokenless(t, k)}, func(string) {}))
			m.staysLocked(on(2), "keys of Secure Boot")
		})
	}
}

func TestASealIsNotLoosenedWhenOnlyTheVariableSaysThatSecureBootIsOff(t *testing.T) {
	m, _ := install(t, on(1))
	k := New(m.state, m.chip.boot(t, on(1).measured()), false)
	imagetest.Must(t, k.Unlock(t.Context(), func(err error) { t.Fatal(err) }))
	m.staysLocked(on(2), "keys of Secure Boot")
}

func TestASealThatCannotBeRenewedStillOpensAndIsReported(t *testing.T) {
	m, _ := install(t, off(1))
	restore := cutAfter(0, &m.state)
	k := m.opens(on(1))
	m.warns(k, reason.SealOutdated)
	if !strings.Contains(k.Status().Warning(), "the power is cut") {
		t.Errorf("it gives no cause: %s", k.Status().Warning())
	}
	restore()
	m.warns(m.opens(on(1)), "")
	m.staysLocked(off(1), "which is now off")
}

func TestAnUnchangedBootWritesNothing(t *testing.T) {
	for _, f := range []firmware{on(1), off(1)} {
		m, _ := install(t, f)
		before, err := os.ReadFile(m.state.Device)
		imagetest.Must(t, err)
		m.opens(f)
		if !inHeader(t, m.state, before) {
			t.Errorf("with %+v the header has changed", f)
		}
	}
}
