package keyring

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/keelson-os/keelson/storage/luks"
)

// Share copies the recovery token to a further disk, so that the recovery key opens that disk without the system disk.
// It fails until [Keyring.AddRecoveryToken] has worked.
func (k *Keyring) Share(ctx context.Context, h luks.Header) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	if err := k.catchUp(ctx, h); err != nil {
		return err
	}
	return k.share(ctx, h)
}

// PrepareFurther checks a further disk's header before the disk is opened. If the disk was away while the passphrase
// was replaced, it gives it the current one.
func (k *Keyring) PrepareFurther(ctx context.Context, h luks.Header) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	if err := CheckHeader(ctx, h); err != nil {
		return err
	}
	return k.catchUp(ctx, h)
}

func (k *Keyring) share(ctx context.Context, h luks.Header) error {
	own, ok := k.tokens[recoveryToken]
	if !ok {
		return errors.New("the node's passphrase is not encrypted to a recovery key yet")
	}
	tokens, err := readTokens(ctx, h)
	if err != nil {
		return err
	}
	if bytes.Equal(tokens[recoveryToken].Wrapped, own.Wrapped) {
		return nil
	}
	// The token that is there may be all that opens the disk.
	if err := h.Test(ctx, k.passphrase); err != nil {
		return fmt.Errorf("the node's passphrase does not open %s: %w", h.Device, err)
	}
	return own.store(ctx, h, recoveryToken)
}

// WrappedIn returns the encrypted passphrase in a further disk's header, or nil if it has none.
func WrappedIn(ctx context.Context, h luks.Header) ([]byte, error) {
	tokens, err := readTokens(ctx, h)
	return tokens[recoveryToken].Wrapped, err
}

// Adopt has the node's passphrase open a further disk in place of former, which opens it now.
//
// After each step the disk's recovery token holds a passphrase that opens it. So after a power cut it can be done
// again, from what that token then holds.
func (k *Keyring) Adopt(ctx context.Context, h luks.Header, former []byte) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	return k.adopt(ctx, h, former)
}

func (k *Keyring) adopt(ctx context.Context, h luks.Header, former []byte) error {
	if err := CheckHeader(ctx, h); err != nil {
		return err
	}
	if err := h.Test(ctx, former); err != nil {
		return fmt.Errorf("the passphrase does not open %s: %w", h.Device, err)
	}
	if h.Test(ctx, k.passphrase) != nil {
		if err := h.Add(ctx, former, k.passphrase); err != nil {
			return err
		}
	}
	if err := k.share(ctx, h); err != nil {
		return err
	}
	if bytes.Equal(former, k.passphrase) {
		return nil
	}
	return h.Remove(ctx, former)
}
