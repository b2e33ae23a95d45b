package keyring

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-eventlog/tcg"
	"github.com/google/go-tpm/tpm2"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/kernel/efi"
	"github.com/keelson-os/keelson/storage/tpm"
)

func words(values ...uint32) (data []byte) {
	for _, v := range values {
		data = binary.LittleEndian.AppendUint32(data, v)
	}
	return data
}

// startWith boots with Secure Boot and the first content of db. The others are then set in the firmware's menu, which
// measures each, and goes on without a restart. The keyring is not open yet.
func (m *machine) startWith(dbs ...string) *Keyring {
	device := m.chip.boot(m.T, 1)
	conn, err := device()
	imagetest.Must(m.T, err)
	defer conn.Close()
	// The header names one algorithm: SHA-256, of 32 bytes.
	spec := slices.Concat([]byte("Spec ID Event03\x00"), words(0, 0x02000200, 1, 0x0020000b), []byte{0})
	log := slices.Concat(words(0, uint32(tcg.NoAction)), make([]byte, 20), words(uint32(len(spec))), spec)
	record := func(kind tcg.EventType, digest, data []byte) {
		log = slices.Concat(log, words(7, uint32(kind), 1), []byte{0x0b, 0}, digest, words(uint32(len(data))), data)
	}
	measure := func(kind tcg.EventType, data []byte) {
		digest := sha256.Sum256(data)
		record(kind, digest[:], data)
		_, err := tpm2.PCRExtend{
			PCRHandle: tpm2.AuthHandle{Handle: 7, Auth: tpm2.PasswordAuth(nil)},
			Digests:   tpm2.TPMLDigestValues{Digests: []tpm2.TPMTHA{{HashAlg: tpm2.TPMAlgSHA256, Digest: digest[:]}}},
		}.Execute(conn)
		imagetest.Must(m.T, err)
	}
	db := func(content string) []byte {
		lengths := words(2, 0, uint32(len(content)), 0)
		return slices.Concat(make([]byte, 16), lengths, efi.UTF16("db")[:4], []byte(content))
	}
	record(tcg.EFIAction, bytes.Repeat([]byte{1}, sha256.Size), []byte("what the chip's boot measures"))
	measure(tcg.EFIVariableDriverConfig, db(dbs[0]))
	measure(tcg.Separator, words(0))
	for _, content := range dbs[1:] {
		measure(tcg.EFIVariableDriverConfig, db(content))
	}
	measure(tcg.EFIVariableAuthority, db("the image key"))
	k := New(m.state, device, true)
	k.BootLog = filepath.Join(m.TempDir(), "log")
	imagetest.Must(m.T, os.WriteFile(k.BootLog, log, 0o600))
	return k
}

func (m *machine) unlocks(want bool, dbs ...string) *Keyring {
	m.Helper()
	ctx, giveUp := context.WithCancel(m.Context())
	defer giveUp()
	k := m.startWith(dbs...)
	if err := k.Unlock(ctx, func(error) { giveUp() }); (err == nil) != want || k.Status().InTransition {
		m.Fatalf("with the keys %q: %v, %+v", dbs, err, k.Status())
	}
	return k
}

func TestKeysFromTheMenuStillOpenTheDisksAfterARestart(t *testing.T) {
	m := &machine{T: t, state: newHeader(t)}
	k := m.startWith("old")
	imagetest.Must(t, k.Create(t.Context(), "state"))
	m.passphrase = k.Passphrase()
	m.prepare(k, time.Hour)
	m.warns(m.unlocks(true, "old", "both", "new"), "")
	m.unlocks(false, "old")
	m.unlocks(true, "new")
	m.unlocks(false, "old", "both", "new")

	imagetest.Must(t, m.unlocks(false, "new", "unprepared").Recover(t.Context(), m.passphrase))
	m.unlocks(true, "unprepared")
}

func TestNoRotationIsPredictedFromABootInWhichKeysWereChanged(t *testing.T) {
	m := &machine{T: t, state: newHeader(t)}
	for second, refused := range map[string]bool{"old": false, "new": true} {
		k := m.startWith("old", second)
		now, stateErr := k.tpm.BootState()
		data, readErr := os.ReadFile(k.BootLog)
		log, parseErr := tpm.ParseBootLog(data, now)
		imagetest.Must(t, stateErr, readErr, parseErr)
		_, err := log.Predict(tpm.Boot{Replaces: func([]byte) bool { return false }})
		if (err != nil && strings.Contains(err.Error(), "reboot it first")) != refused {
			t.Errorf("after db was set to %q: %v", second, err)
		}
	}
}
