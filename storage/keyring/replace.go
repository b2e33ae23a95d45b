package keyring

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/luks"
	"github.com/keelson-os/keelson/storage/tpm"
)

// maxFormer is how many replacements of the passphrase a further disk may miss.
const maxFormer = 8

// A journal lies inside the encryption that its passphrases open, or used to.
type journal struct {
	// Former are kept for further disks that were away. The newest comes first.
	Former [][]byte `json:"former,omitempty"`
	// Next is set while a replacement is under way, and For is the recovery key that it is for.
	Next []byte `json:"next,omitempty"`
	For  []byte `json:"for,omitempty"`
}

var journalFormat = atomicfile.Format[journal]{Name: "keelson-passphrases", Version: 1}

func (k *Keyring) readJournal() (journal, error) {
	j, err := journalFormat.Load(k.Journal)
	if errors.Is(err, fs.ErrNotExist) {
		return journal{}, nil
	}
	return j, err
}

// Volumes are all that the passphrase opens, beside the state partition.
type Volumes struct {
	Data    luks.Header
	Further []luks.Header
}

// ReplacementDue reports whether a recovery key other than this one may still yield a passphrase that opens a volume.
func (k *Keyring) ReplacementDue(recovery []byte) (bool, error) {
	j, err := k.readJournal()
	return j.Next != nil || !bytes.Equal(k.Status().Recovery, recovery), err
}

// Replace gives the volumes a new passphrase, encrypted to a new recovery key. A copy of an old header would yield
// the old passphrase to the old key.
//
// Every volume takes the new one before any token holds it, and drops the old one only when no token does. So
// wherever the power is cut, each token opens all volumes, and a later call finishes the work.
func (k *Keyring) Replace(ctx context.Context, recovery []byte, v Volumes, say func(string)) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	j, err := k.readJournal()
	if err != nil {
		return err
	}
	if j.Next != nil && !bytes.Equal(j.For, recovery) { // the key that it was for may have it already
		j.Former, j.Next = slices.Insert(j.Former, 0, j.Next), nil
	}
	if j.Next == nil {
		former := slices.DeleteFunc(j.Former, func(p []byte) bool { return bytes.Equal(p, k.passphrase) })
		j = journal{Former: slices.Insert(former, 0, k.passphrase), Next: newPassphrase(), For: recovery}
		j.Former = j.Former[:min(len(j.Former), maxFormer)]
		if err := journalFormat.Save(k.Journal, j); err != nil {
			return err
		}
	}
	say("disks: adding a new passphrase")
	system := []luks.Header{k.state, v.Data}
	for _, h := range system {
		if err := j.addNext(ctx, h); err != nil {
			return err
		}
	}
	for _, h := range v.Further {
		_ = j.addNext(ctx, h) // one that fails has a token of its own, and is reported below
	}
	if err := k.switchTo(ctx, j.Next, recovery); err != nil {
		return err
	}
	say("disks: removing the old passphrase")
	for _, h := range system {
		for _, former := range j.opening(ctx, h) {
			if err := h.Remove(ctx, former); err != nil {
				return err
			}
		}
	}
	var failures []error
	for _, h := range v.Further {
		failures = append(failures, k.catchUpFrom(ctx, h, j))
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	if err := j.check(ctx, slices.Concat(system, v.Further)); err != nil {
		return err
	}
	return journalFormat.Save(k.Journal, journal{Former: j.Former})
}

// opening returns those of the former passphrases that open a volume.
func (j journal) opening(ctx context.Context, h luks.Header) [][]byte {
	return slices.DeleteFunc(slices.Clone(j.Former), func(p []byte) bool { return h.Test(ctx, p) != nil })
}

func (j journal) addNext(ctx context.Context, h luks.Header) error {
	if h.Test(ctx, j.Next) == nil {
		return nil
	}
	known := j.opening(ctx, h)
	if len(known) == 0 {
		return fmt.Errorf("none of the node's passphrases opens %s", h.Device)
	}
	return h.Add(ctx, known[0], j.Next)
}

// check tells a former passphrase that is refused from one that could not be tried.
func (j journal) check(ctx context.Context, all []luks.Header) error {
	for _, h := range all {
		for _, former := range j.Former {
			if err := h.Test(ctx, former); !luks.IsRefusal(err) {
				return errors.Join(fmt.Errorf("a former passphrase may still open %s", h.Device), err)
			}
		}
	}
	return nil
}

// switchTo puts a passphrase that opens the volumes into the state partition's tokens.
func (k *Keyring) switchTo(ctx context.Context, passphrase, recovery []byte) error {
	unsealed := k.Status().Unsealed
	if _, inClear := k.tokens[clearToken]; inClear {
		if err := k.store(ctx, clearToken, token{Passphrase: string(passphrase)}); err != nil {
			return err
		}
	} else if err := k.reseal(ctx, passphrase); err == nil {
		unsealed = nil
	} else if unsealed == nil {
		return err
	} else if _, stale := k.tokens[sealedToken]; stale {
		// The TPM is away. On its return it would give a passphrase that opens nothing, and the node not know it is locked.
		if err := k.state.RemoveToken(ctx, sealedToken); err != nil {
			return err
		}
		delete(k.tokens, sealedToken)
	}
	if err := k.wrap(ctx, passphrase, recovery); err != nil {
		return err
	}
	k.take(passphrase, unsealed)
	return nil
}

// reseal seals for the same states as before. The firmware's keys may have been replaced since this boot.
func (k *Keyring) reseal(ctx context.Context, passphrase []byte) error {
	old := k.tokens[sealedToken]
	if old.Sealed.State == nil || k.Status().Unsealed != nil { // the first release did not record it
		return k.seal(ctx, passphrase)
	}
	states := []tpm.BootState{old.Sealed.State}
	for _, sealed := range old.Also {
		states = append(states, sealed.State)
	}
	return k.sealFor(ctx, passphrase, states...)
}

// catchUp gives the node's passphrase to a further disk that has a former one. It waits with that during a
// replacement, in which the keyring's may itself be a former one.
func (k *Keyring) catchUp(ctx context.Context, h luks.Header) error {
	j, err := k.readJournal()
	if (err != nil || j.Next != nil) && h.Test(ctx, k.passphrase) == nil { // a damaged journal keeps no disk away
		return nil
	} else if err != nil {
		return err
	}
	return k.catchUpFrom(ctx, h, j)
}

func (k *Keyring) catchUpFrom(ctx context.Context, h luks.Header, j journal) error {
	for _, former := range j.opening(ctx, h) {
		if err := k.adopt(ctx, h, former); err != nil {
			return err
		}
	}
	return nil
}
