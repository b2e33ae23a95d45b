package keyring

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/keelson-os/keelson/storage/tpm"
)

// The least and the most time that a machine can be prepared for a firmware update.
const (
	MinPreparation = time.Minute
	MaxPreparation = 30 * 24 * time.Hour
)

// terms say when the TPM releases the passphrase.
type terms struct {
	// states are those of the firmware in which it does. Without secureBoot they only tell a boot what has changed,
	// and let the first release open the disks after a rollback.
	states []tpm.BootState
	// secureBoot says that it was sealed under Secure Boot. Otherwise it is released in any state: such a machine
	// starts anybody's program, which finds the same state, so a tie to that would only lock the owner out.
	secureBoot bool
	// until, if it is not zero, is up to when it is released in any state all the same.
	until tpm.Clock
	// passing says that the second of two states is that of one boot only, and the first that of those after it.
	passing bool
}

// termsOfBoot returns the terms for the machine as it is in this boot. The state of a boot in which the firmware's keys
// were changed never comes again, so they then have that of the next boot too.
func (k *Keyring) termsOfBoot(now tpm.BootState) terms {
	t := terms{states: []tpm.BootState{now}, secureBoot: k.secureBoot}
	data, _ := os.ReadFile(k.BootLog) // what is missing does not parse
	log, err := tpm.ParseBootLog(data, now)
	if err != nil { // some firmware keeps no log, or a wrong one
		return t
	}
	if next, differs := log.AfterRestart(); differs {
		t.states, t.passing = []tpm.BootState{next.State(), now}, true
	}
	return t
}

// afterBoot returns the terms that are due once a boot has opened the disks. The first boot in another state uses up a
// preparation. In a known state the terms never get looser, whatever the firmware says of Secure Boot.
func (k *Keyring) afterBoot(t terms, now tpm.BootState) terms {
	if !slices.ContainsFunc(t.states, func(s tpm.BootState) bool { return bytes.Equal(s, now) }) {
		return k.termsOfBoot(now)
	}
	if t.passing && bytes.Equal(t.states[0], now) {
		t.states, t.passing = t.states[:1], false
	}
	t.secureBoot = t.secureBoot || k.secureBoot
	return t
}

// mac authenticates the terms. Anybody who holds the disk can edit its header, and must not get the node to seal a
// passphrase on terms of their own.
func (t terms) mac(passphrase []byte) []byte {
	mac := hmac.New(sha256.New, passphrase)
	fmt.Fprintf(mac, "keelson-tpm terms %x %t %d %t", t.states, t.secureBoot, t.until, t.passing)
	return mac.Sum(nil)
}

// terms returns those on which a token was sealed. There are none if the token does not prove them.
func (t token) terms(passphrase []byte) terms {
	claimed := terms{states: []tpm.BootState{t.Sealed.State}, secureBoot: t.SecureBoot, until: t.AnyState.Until}
	claimed.passing = t.Passing
	for _, sealed := range t.Also {
		claimed.states = append(claimed.states, sealed.State)
	}
	if !hmac.Equal(t.MAC, claimed.mac(passphrase)) {
		return terms{}
	}
	return claimed
}

// seal seals a passphrase for the machine as it is in this boot.
func (k *Keyring) seal(ctx context.Context, passphrase []byte) error {
	now, err := k.tpm.BootState()
	if err != nil {
		return err
	}
	return k.sealOn(ctx, passphrase, k.termsOfBoot(now))
}

// sealOn replaces all seals in one write.
func (k *Keyring) sealOn(ctx context.Context, passphrase []byte, wanted terms) error {
	var all []tpm.Sealed
	for _, state := range wanted.states {
		sealed, err := k.tpm.Seal(passphrase, tpm.Policy{State: state})
		if err != nil {
			return err
		}
		all = append(all, sealed)
	}
	t := token{Sealed: all[0], Also: all[1:], SecureBoot: wanted.secureBoot, Passing: wanted.passing}
	t.MAC = wanted.mac(passphrase)
	if !wanted.secureBoot || wanted.until != 0 {
		sealed, err := k.tpm.Seal(passphrase, tpm.Policy{Until: wanted.until})
		if err != nil {
			return err
		}
		t.AnyState = sealed
	}
	if err := k.store(ctx, sealedToken, t); err != nil {
		return err
	}
	k.terms, k.outdated = wanted, nil
	return nil
}

// reseal seals on the same terms as before, since the firmware's keys may have been replaced since this boot.
func (k *Keyring) reseal(ctx context.Context, passphrase []byte) error {
	if !k.sealIsCurrent() {
		return k.seal(ctx, passphrase)
	}
	return k.sealOn(ctx, passphrase, k.terms)
}

func (k *Keyring) sealIsCurrent() bool { return k.terms.states != nil }

// renewSeal brings the seal up to date with the boot that it has opened in.
func (k *Keyring) renewSeal(ctx context.Context, passphrase []byte) error {
	now, err := k.tpm.BootState()
	if err != nil {
		return err
	}
	stored := k.tokens[sealedToken]
	wanted := k.afterBoot(stored.terms(passphrase), now)
	if wanted.until != 0 {
		clock, err := k.tpm.Clock()
		if err != nil {
			return err
		}
		if clock < wanted.until {
			k.endPreparationAfter(ctx, wanted.until.Sub(clock))
		} else {
			wanted.until = 0
		}
	}
	if hmac.Equal(stored.MAC, wanted.mac(passphrase)) {
		k.terms = wanted
		return nil
	}
	return k.sealOn(ctx, passphrase, wanted)
}

var errSecureBootOff = errors.New("the key was sealed under Secure Boot, which is now off")

// unseal tries each of a token's seals. If none opens, it returns the error that says most.
func (k *Keyring) unseal(t token) ([]byte, error) {
	passphrase, firstErr := k.tpm.Unseal(t.Sealed)
	if firstErr == nil {
		return passphrase, nil
	}
	for _, sealed := range t.Also {
		if passphrase, err := k.tpm.Unseal(sealed); err == nil {
			return passphrase, nil
		}
	}
	if !k.secureBoot && (t.SecureBoot || t.AnyState.Until != 0) {
		// Not even a prepared node goes on: an update that turns Secure Boot off would loosen its seal for good.
		if errors.Is(firstErr, tpm.ErrOtherState) {
			return nil, errSecureBootOff
		}
		return nil, firstErr
	}
	if t.AnyState.Private == nil {
		return nil, firstErr
	}
	passphrase, err := k.tpm.Unseal(t.AnyState)
	if errors.Is(err, tpm.ErrExpired) {
		return nil, fmt.Errorf("the preparation for a firmware update has run out, and %w", firstErr)
	}
	return passphrase, err
}

// SealFor has the TPM release the passphrase in these states, in place of the former ones. Call it only on a keyring
// that is sealed.
func (k *Keyring) SealFor(ctx context.Context, states ...tpm.BootState) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	wanted := terms{states: states, secureBoot: k.terms.secureBoot || k.secureBoot, until: k.terms.until}
	if err := k.sealOn(ctx, k.passphrase, wanted); err != nil {
		return err
	}
	k.updateStatus(nil)
	return nil
}

// PrepareFirmwareUpdate lets the disks open in the next boot that has Secure Boot on with other keys, if the machine
// has run for no longer than that by then. The TPM checks the time too, for the sake of copies of the header.
// Zero cancels a preparation. It reports whether the disks depend on the firmware's keys at all.
func (k *Keyring) PrepareFirmwareUpdate(ctx context.Context, within time.Duration) (needed bool, err error) {
	if within != 0 {
		if err := CheckPreparation(within); err != nil {
			return false, err
		}
	}
	k.changing.Lock()
	defer k.changing.Unlock()
	if k.passphrase == nil {
		return false, errors.New("the disks are locked")
	}
	if k.hasToken(clearToken) {
		return false, nil
	}
	if !k.sealIsCurrent() {
		if err := k.seal(ctx, k.passphrase); err != nil {
			return false, err
		}
	}
	defer k.updateStatus(nil)
	if !k.terms.secureBoot {
		return false, nil
	}
	return true, k.prepare(ctx, within)
}

func (k *Keyring) prepare(ctx context.Context, within time.Duration) error {
	wanted := k.terms
	wanted.until = 0
	if within != 0 {
		clock, err := k.tpm.Clock()
		if err != nil {
			return err
		}
		wanted.until = clock.Add(within)
	}
	if err := k.sealOn(ctx, k.passphrase, wanted); err != nil {
		return err
	}
	if within != 0 {
		k.endPreparationAfter(ctx, within)
	}
	return nil
}

// endPreparationAfter removes the seal for any state when its time is over. The TPM's deadline alone will not do: a
// TPM that gets no commands may not save its clock, and a thief's power cut would then wind that back.
func (k *Keyring) endPreparationAfter(ctx context.Context, left time.Duration) {
	end := time.Now().Add(left)
	k.preparedUntil = end
	time.AfterFunc(left, func() {
		k.changing.Lock()
		defer k.changing.Unlock()
		if k.terms.until == 0 || !k.preparedUntil.Equal(end) { // it was cancelled, or made anew
			return
		}
		k.outdated = k.prepare(context.WithoutCancel(ctx), 0)
		k.updateStatus(nil)
	})
}

// CheckPreparation returns an error unless a machine can be prepared for a firmware update for that long.
func CheckPreparation(within time.Duration) error {
	if within < MinPreparation || within > MaxPreparation {
		return errors.New("a preparation for a firmware update must last from a minute to 30 days")
	}
	return nil
}
