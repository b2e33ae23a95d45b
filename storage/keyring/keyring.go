// Package keyring keeps the one random passphrase that opens all of a node's volumes.
//
// It is in the state partition's LUKS2 header, as tokens that each have a "version":
//
//	0  keelson-clear     "passphrase": as it is. Only while it cannot be sealed.
//	1  keelson-tpm       "sealed": see package tpm, and [terms] for when it opens
//	2  keelson-recovery  "wrapped": encrypted to the owner's recovery key, once the node has an owner
//
// Each further disk has a copy of the last, so that the recovery key opens it without the system disk.
// With the recovery key the passphrase is replaced too: see [Keyring.Replace].
package keyring

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/luks"
	"github.com/keelson-os/keelson/storage/tpm"
)

// A Keyring holds one machine's passphrase, for one boot.
type Keyring struct {
	// Journal is the path of a file on the state partition, for [Keyring.Replace].
	Journal string
	// BootLog is the path of the firmware's event log.
	BootLog string

	// state is the state partition's header, which has the tokens.
	state      luks.Header
	tpm        tpm.Device
	secureBoot bool
	// opened is closed once the passphrase is known.
	opened chan struct{}

	// changing orders work on the headers, and guards the fields below.
	changing   sync.Mutex
	passphrase []byte
	tokens     map[int]token
	// terms are those of the seal. There are none unless it was written or checked in this boot.
	terms terms
	// outdated and preparedUntil are for the status.
	outdated      error
	preparedUntil time.Time

	// The status has a lock of its own, so that a look at it never waits for a disk.
	mu     sync.Mutex
	status Status
}

// Status says how a machine's disks are protected.
type Status struct {
	// Has says which of the protections that a configuration can require are in force.
	Has config.Require
	// Unsealed says why the TPM does not hold the passphrase. It is nil if it does.
	Unsealed error
	// Locked says that the passphrase is not known. Wrapped is then the passphrase, encrypted to the recovery key.
	Locked  bool
	Wrapped []byte
	// Recovery is the public key that the state partition's passphrase is encrypted to.
	Recovery []byte
	// InTransition says that it is sealed for several states of the firmware: see [Keyring.SealFor].
	InTransition bool
	// TPMAlone says that it is sealed to no state of the firmware.
	TPMAlone bool
	// PreparedUntil is when a preparation for a firmware update runs out. It is zero if there is none.
	PreparedUntil time.Time
	// Outdated says why the seal that opened in this boot could not be renewed.
	Outdated error
}

// WarningCode returns the code of the weakness in the disks' protection, or "" if there is none.
func (s Status) WarningCode() reason.Code {
	switch {
	case s.Locked: // the state partition's service reports that as its trouble
		return ""
	case s.Has.TPM && s.Unsealed != nil:
		return reason.DisksWillLock
	case s.Unsealed != nil:
		return reason.DisksNotSealed
	case s.Outdated != nil:
		return reason.SealOutdated
	case time.Now().Before(s.PreparedUntil):
		return reason.FirmwareUpdatePrepared
	case s.Has.TPM && !s.Has.SecureBoot:
		return reason.SecureBootOff
	}
	return ""
}

// Warning describes that weakness to an operator, or returns "".
func (s Status) Warning() string {
	switch s.WarningCode() {
	case reason.DisksWillLock:
		return "the disks will be locked again at the next boot: " + s.Unsealed.Error()
	case reason.DisksNotSealed:
		return "the disks are encrypted, but their passphrases are not sealed to a TPM: " +
			"whoever holds a disk can read it (" + s.Unsealed.Error() + ")"
	case reason.SealOutdated:
		return "the disks could not be sealed to the firmware as it now is: " + s.Outdated.Error()
	case reason.FirmwareUpdatePrepared:
		return "the disks are prepared for a firmware update: until that, or for another " +
			time.Until(s.PreparedUntil).Round(time.Second).String() + ", whoever holds the whole machine can read them"
	case reason.SecureBootOff:
		return "the disks are sealed to the TPM, but Secure Boot is off: " +
			"a disk alone is safe, and whoever holds the whole machine can read it"
	}
	return ""
}

// New returns a keyring that is not open yet.
func New(state luks.Header, device tpm.Device, secureBoot bool) *Keyring {
	return &Keyring{
		state:      state,
		tpm:        device,
		secureBoot: secureBoot,
		opened:     make(chan struct{}),
		tokens:     map[int]token{},
	}
}

// Status returns the current status. It never waits for a disk.
func (k *Keyring) Status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.status
}

// updateStatus derives the status from the tokens. The argument is [Status.Unsealed].
func (k *Keyring) updateStatus(unsealed error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.status = Status{
		Has:          config.Require{TPM: !k.hasToken(clearToken), SecureBoot: k.secureBoot},
		Unsealed:     unsealed,
		Recovery:     k.tokens[recoveryToken].For,
		InTransition: len(k.tokens[sealedToken].Also) > 0 && !k.tokens[sealedToken].Passing,
		TPMAlone:     k.sealIsCurrent() && !k.terms.secureBoot,
		Outdated:     k.outdated,
	}
	if k.terms.until != 0 {
		k.status.PreparedUntil = k.preparedUntil
	}
	if k.passphrase == nil {
		k.status.Locked = true
		k.status.Wrapped = k.tokens[recoveryToken].Wrapped
	}
}

// setPassphrase opens the keyring. The first time, it shuts the TPM before anything is mounted: a state partition that
// somebody has swapped in could otherwise unseal the real one's key.
func (k *Keyring) setPassphrase(passphrase []byte, unsealed error) {
	if k.passphrase == nil {
		_ = k.tpm.Shut() // one that is absent or broken unseals nothing either
		close(k.opened)
	}
	k.passphrase = passphrase
	k.updateStatus(unsealed)
}

func (k *Keyring) hasToken(id int) bool {
	_, ok := k.tokens[id]
	return ok
}

// store writes a token to the state partition's header.
func (k *Keyring) store(ctx context.Context, id int, t token) error {
	if err := t.store(ctx, k.state, id); err != nil {
		return err
	}
	k.tokens[id] = t
	return nil
}

// remove deletes a token from the state partition's header.
func (k *Keyring) remove(ctx context.Context, id int) error {
	if err := k.state.RemoveToken(ctx, id); err != nil {
		return err
	}
	delete(k.tokens, id)
	return nil
}

// Create makes a passphrase, formats the state partition with it, and seals it if it can.
func (k *Keyring) Create(ctx context.Context, label string) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	passphrase := newPassphrase()
	if err := k.state.Format(ctx, passphrase, label); err != nil {
		return err
	}
	clear(k.tokens)
	unsealed := k.seal(ctx, passphrase)
	if unsealed != nil {
		if err := k.store(ctx, clearToken, token{Passphrase: string(passphrase)}); err != nil {
			return err
		}
	}
	k.setPassphrase(passphrase, unsealed)
	return nil
}

var errNotSealedYet = errors.New("they are sealed once the node has its identity")

// Unlock finds the passphrase. If the TPM withholds it, Unlock calls locked with the reason, and waits for
// [Keyring.Recover].
func (k *Keyring) Unlock(ctx context.Context, locked func(error)) error {
	if err := k.find(ctx); err != nil {
		return err
	}
	if s := k.Status(); s.Locked {
		locked(s.Unsealed)
	}
	select {
	case <-k.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// find reads the tokens, and takes the passphrase from them if it can. Being locked is no error.
func (k *Keyring) find(ctx context.Context) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	if k.passphrase != nil {
		return nil
	}
	tokens, err := readTokens(ctx, k.state)
	if err != nil {
		return err
	}
	k.tokens = tokens
	if t, ok := tokens[clearToken]; ok {
		k.setPassphrase([]byte(t.Passphrase), errNotSealedYet)
		return nil
	}
	passphrase, unsealed := k.unseal(tokens[sealedToken])
	if unsealed == nil {
		k.outdated = k.renewSeal(ctx, passphrase) // the old seal stays, and the next boot tries again
		k.setPassphrase(passphrase, nil)
	} else {
		k.updateStatus(unsealed)
	}
	return nil
}

// Recover opens a keyring that is locked, and seals the passphrase afresh. If sealing fails, the next boot is locked
// again: the passphrase is never stored in the clear instead.
func (k *Keyring) Recover(ctx context.Context, passphrase []byte) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	if !k.Status().Locked {
		return errors.New("the disks are not locked")
	}
	if err := k.state.Test(ctx, passphrase); err != nil {
		return fmt.Errorf("the passphrase does not open the state partition: %w", err)
	}
	unsealed := k.seal(ctx, passphrase)
	k.setPassphrase(passphrase, unsealed)
	return nil
}

// AddRecoveryToken encrypts the passphrase to a recovery key in PKIX DER, unless there is such a token already.
// Only then does it seal a passphrase that is stored in the clear, so that the TPM is never the only way in.
func (k *Keyring) AddRecoveryToken(ctx context.Context, recovery []byte) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	if !k.hasToken(recoveryToken) {
		if err := k.wrap(ctx, k.passphrase, recovery); err != nil {
			return err
		}
		k.updateStatus(k.Status().Unsealed)
	}
	if !k.hasToken(clearToken) {
		return nil
	}
	unsealed := k.seal(ctx, k.passphrase)
	if unsealed == nil {
		if err := k.remove(ctx, clearToken); err != nil {
			return err
		}
	}
	k.updateStatus(unsealed)
	return nil
}

// wrap stores the recovery token.
func (k *Keyring) wrap(ctx context.Context, passphrase, recovery []byte) error {
	wrapped, err := escrow.Wrap(passphrase, recovery)
	if err != nil {
		return err
	}
	return k.store(ctx, recoveryToken, token{Wrapped: wrapped, For: recovery})
}

func newPassphrase() []byte { return []byte(rand.Text() + rand.Text()) }

// Passphrase returns nil until the keyring is open.
func (k *Keyring) Passphrase() []byte {
	k.changing.Lock()
	defer k.changing.Unlock()
	return k.passphrase
}
