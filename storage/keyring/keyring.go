// Package keyring keeps the one random passphrase that opens all of a node's volumes.
//
// It is in the state partition's LUKS2 header, as tokens that each have a "version":
//
//	0  keelson-clear     "passphrase": as it is. Only while it cannot be sealed.
//	1  keelson-tpm       "sealed": see package tpm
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

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/luks"
	"github.com/keelson-os/keelson/storage/tpm"
)

// A Keyring is one machine's, for one boot.
type Keyring struct {
	// Journal is the path of a file on the state partition, for [Keyring.Replace].
	Journal string

	state      luks.Header
	tpm        tpm.Device
	secureBoot bool
	opened     chan struct{}

	// changing orders work on the header. It is not held for a mere look, which must not wait for a disk.
	changing   sync.Mutex
	passphrase []byte
	tokens     map[int]token

	mu     sync.Mutex
	status Status
}

// Status is how a machine's disks are protected.
type Status struct {
	// Has is what the machine has of what can be required.
	Has config.Require
	// Unsealed says why the TPM does not hold the passphrase.
	Unsealed error
	// Locked says that the passphrase is not known. Wrapped is then what the recovery key decrypts.
	Locked  bool
	Wrapped []byte
	// Recovery is the key that the state partition's passphrase is encrypted to.
	Recovery []byte
	// InTransition says that it is sealed for several states of the firmware: see [Keyring.SealFor].
	InTransition bool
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

// Status never waits.
func (k *Keyring) Status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.status
}

func (k *Keyring) publish(unsealed error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, inClear := k.tokens[clearToken]
	k.status = Status{Has: config.Require{TPM: !inClear, SecureBoot: k.secureBoot}, Unsealed: unsealed}
	k.status.Recovery, k.status.InTransition = k.tokens[recoveryToken].For, len(k.tokens[sealedToken].Also) > 0
	if k.passphrase == nil {
		k.status.Locked, k.status.Wrapped = true, k.tokens[recoveryToken].Wrapped
	}
}

// take shuts the TPM before anything is mounted: a state partition that somebody has swapped in could otherwise unseal the real one's key.
func (k *Keyring) take(passphrase []byte, unsealed error) {
	if k.passphrase == nil {
		_ = k.tpm.Shut() // one that is absent or broken unseals nothing either
		close(k.opened)
	}
	k.passphrase = passphrase
	k.publish(unsealed)
}

func (k *Keyring) store(ctx context.Context, id int, t token) error {
	err := t.store(ctx, k.state, id)
	if err == nil {
		k.tokens[id] = t
	}
	return err
}

func (k *Keyring) seal(ctx context.Context, passphrase []byte) error {
	now, err := k.tpm.BootState()
	if err != nil {
		return err
	}
	return k.sealFor(ctx, passphrase, now)
}

func (k *Keyring) sealFor(ctx context.Context, passphrase []byte, states ...tpm.BootState) error {
	var all []tpm.Sealed
	for _, state := range states {
		sealed, err := k.tpm.Seal(passphrase, state)
		if err != nil {
			return err
		}
		all = append(all, sealed)
	}
	return k.store(ctx, sealedToken, token{Sealed: all[0], Also: all[1:]})
}

// SealFor has the TPM give the passphrase in each of these states, and in no other. It is for a sealed keyring.
func (k *Keyring) SealFor(ctx context.Context, states ...tpm.BootState) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	if err := k.sealFor(ctx, k.passphrase, states...); err != nil {
		return err
	}
	k.publish(nil)
	return nil
}

// unseal reports the failure of the first of a token's seals, if none opens.
func (k *Keyring) unseal(t token) ([]byte, error) {
	passphrase, err := k.tpm.Unseal(t.Sealed)
	for i := 0; err != nil && i < len(t.Also); i++ {
		if other, failed := k.tpm.Unseal(t.Also[i]); failed == nil {
			return other, nil
		}
	}
	return passphrase, err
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
	k.take(passphrase, unsealed)
	return nil
}

var errNotYet = errors.New("they are sealed once the node has its identity")

// Unlock finds the passphrase. If the TPM withholds it, Unlock calls locked with the reason, and waits for [Keyring.Recover].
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
		k.take([]byte(t.Passphrase), errNotYet)
	} else if passphrase, err := k.unseal(tokens[sealedToken]); err != nil {
		k.publish(err)
	} else {
		k.take(passphrase, nil)
	}
	return nil
}

// Recover opens a keyring that is locked, and seals the passphrase afresh. If it cannot, the passphrase is not stored in the clear instead.
func (k *Keyring) Recover(ctx context.Context, passphrase []byte) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	if !k.Status().Locked {
		return errors.New("the disks are not locked")
	}
	if err := k.state.Test(ctx, passphrase); err != nil {
		return fmt.Errorf("the passphrase does not open the state partition: %w", err)
	}
	k.take(passphrase, k.seal(ctx, passphrase))
	return nil
}

// Entrust lets a recovery key, in PKIX DER, open the disks, unless one does. Only then does it seal a passphrase that
// lay in the clear.
func (k *Keyring) Entrust(ctx context.Context, recovery []byte) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	if _, entrusted := k.tokens[recoveryToken]; !entrusted {
		if err := k.wrap(ctx, k.passphrase, recovery); err != nil {
			return err
		}
		k.publish(k.Status().Unsealed)
	}
	if _, inClear := k.tokens[clearToken]; !inClear {
		return nil
	}
	unsealed := k.seal(ctx, k.passphrase)
	if unsealed == nil {
		if err := k.state.RemoveToken(ctx, clearToken); err != nil {
			return err
		}
		delete(k.tokens, clearToken)
	}
	k.publish(unsealed)
	return nil
}

func (k *Keyring) wrap(ctx context.Context, passphrase, recovery []byte) error {
	wrapped, err := escrow.Wrap(passphrase, recovery)
	if err != nil {
		return err
	}
	return k.store(ctx, recoveryToken, token{Wrapped: wrapped, For: recovery})
}

func newPassphrase() []byte { return []byte(rand.Text() + rand.Text()) }

// Passphrase is for a keyring that is open.
func (k *Keyring) Passphrase() []byte {
	k.changing.Lock()
	defer k.changing.Unlock()
	return k.passphrase
}

// Admit checks another volume's header before it is opened: its cipher, and the versions of its tokens.
func (k *Keyring) Admit(ctx context.Context, h luks.Header) error {
	_, err := readTokens(ctx, h)
	return err
}
