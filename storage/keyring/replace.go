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
)

// maxFormer is how many replacements of the passphrase a further disk may miss.
const maxFormer = 8

// A journal records a replacement of the passphrase, so that it can be finished after a power cut. It is a file on the
// state partition, inside the encryption that its passphrases open or once opened.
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

// Replace gives the volumes a new passphrase, encrypted to a new recovery key. Encrypting the old passphrase to the new
// key would not do, since a copy of an old header yields it to the old key.
//
// Every volume takes the new passphrase before any token holds it, and drops the old one only when no token does. So
// wherever the power is cut, each token opens all volumes, and a later call finishes the work.
func (k *Keyring) Replace(ctx context.Context, recovery []byte, v Volumes, say func(string)) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	j, err := k.beginReplacement(recovery)
	if err != nil {
		return err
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
		if err := j.removeFormer(ctx, h); err != nil {
			return err
		}
	}
	var failures []error
	for _, h := range v.Further {
		failures = append(failures, k.catchUpFrom(ctx, h, j))
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	if err := j.checkFormerRefused(ctx, slices.Concat(system, v.Further)); err != nil {
		return err
	}
	return journalFormat.Save(k.Journal, journal{Former: j.Former})
}

// beginReplacement returns the journal of the replacement for that recovery key. It saves a new one, unless such a
// replacement is under way already.
func (k *Keyring) beginReplacement(recovery []byte) (journal, error) {
	j, err := k.readJournal()
	if err != nil {
		return journal{}, err
	}
	if j.Next != nil && bytes.Equal(j.For, recovery) {
		return j, nil
	}
	former := j.Former
	if j.Next != nil { // it was meant for another key, which may have learned it already
		former = slices.Insert(former, 0, j.Next)
	}
	former = slices.DeleteFunc(former, func(p []byte) bool { return bytes.Equal(p, k.passphrase) })
	former = slices.Insert(former, 0, k.passphrase)
	j = journal{Former: former[:min(len(former), maxFormer)], Next: newPassphrase(), For: recovery}
	return j, journalFormat.Save(k.Journal, j)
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

func (j journal) removeFormer(ctx context.Context, h luks.Header) error {
	for _, former := range j.opening(ctx, h) {
		if err := h.Remove(ctx, former); err != nil {
			return err
		}
	}
	return nil
}

// checkFormerRefused returns an error unless every volume refuses every former passphrase. One that could not be tried
// does not count as refused.
func (j journal) checkFormerRefused(ctx context.Context, all []luks.Header) error {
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
	isSealed, err := k.storeForNextBoot(ctx, passphrase)
	if err != nil {
		return err
	}
	if err := k.wrap(ctx, passphrase, recovery); err != nil {
		return err
	}
	unsealed := k.Status().Unsealed
	if isSealed {
		unsealed = nil
	}
	k.setPassphrase(passphrase, unsealed)
	return nil
}

// storeForNextBoot replaces the token that a boot takes the passphrase from, and reports whether the TPM holds it.
func (k *Keyring) storeForNextBoot(ctx context.Context, passphrase []byte) (isSealed bool, err error) {
	if k.hasToken(clearToken) {
		return false, k.store(ctx, clearToken, token{Passphrase: string(passphrase)})
	}
	err = k.reseal(ctx, passphrase)
	if err == nil {
		return true, nil
	}
	if k.Status().Unsealed == nil { // the TPM has worked in this boot, so a later try may succeed
		return false, err
	}
	if !k.hasToken(sealedToken) {
		return false, nil
	}
	// The TPM is away. On its return it would release a passphrase that opens nothing, and the node would not know that
	// it is locked.
	return false, k.remove(ctx, sealedToken)
}

// catchUp gives the node's passphrase to a further disk that has a former one.
//
// A disk that the node's passphrase opens is left alone during a replacement, when that passphrase may itself be a
// former one. The same goes if the journal cannot be read, which must not keep a disk from being mounted.
func (k *Keyring) catchUp(ctx context.Context, h luks.Header) error {
	j, err := k.readJournal()
	if (err != nil || j.Next != nil) && h.Test(ctx, k.passphrase) == nil {
		return nil
	}
	if err != nil {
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
