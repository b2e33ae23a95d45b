package keyring

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/keelson-os/keelson/storage/luks"
	"github.com/keelson-os/keelson/storage/tpm"
)

// The IDs of the tokens.
const (
	clearToken = iota
	sealedToken
	recoveryToken
)

const tokenVersion = 1

func tokenType(id int) string {
	return [...]string{"keelson-clear", "keelson-tpm", "keelson-recovery"}[id]
}

// A token has one of Passphrase, Sealed and Wrapped.
type token struct {
	Type       string     `json:"type"`
	Keyslots   []string   `json:"keyslots"`
	Version    int        `json:"version"`
	Passphrase string     `json:"passphrase,omitempty"`
	Sealed     tpm.Sealed `json:"sealed,omitzero"`
	// Also has the passphrase sealed for further states of the firmware, while its keys are being replaced.
	Also    []tpm.Sealed `json:"also,omitempty"`
	Wrapped []byte       `json:"wrapped,omitempty"`
	// For is the key that Wrapped is encrypted to. A restore can change the owner.
	For []byte `json:"for,omitempty"`
}

func (t token) store(ctx context.Context, h luks.Header, id int) error {
	// It names no key slot: an adopted disk has its passphrase in any, and cryptsetup refuses one that is empty.
	t.Type, t.Keyslots, t.Version = tokenType(id), []string{}, tokenVersion
	encoded, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return h.SetToken(ctx, id, encoded)
}

func parseToken(data []byte, id int) (t token, err error) {
	if json.Unmarshal(data, &t) != nil || t.Type != tokenType(id) || t.Version != tokenVersion {
		err = fmt.Errorf(
			"found the token %.40q version %d, where this release reads %s version %d",
			t.Type,
			t.Version,
			tokenType(id),
			tokenVersion,
		)
	}
	return t, err
}

// readTokens leaves out any that an operator has added after ours.
func readTokens(ctx context.Context, h luks.Header) (map[int]token, error) {
	raw, err := h.Tokens(ctx)
	tokens := map[int]token{}
	for id := clearToken; id <= recoveryToken && err == nil; id++ {
		if raw[id] != nil {
			tokens[id], err = parseToken(raw[id], id)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the key of %s, which is left as it is: %w", h.Device, err)
	}
	return tokens, nil
}

// Wrapped returns the encrypted passphrase from what "cryptsetup token export --token-id 2" prints.
func Wrapped(exported []byte) ([]byte, error) {
	t, err := parseToken(exported, recoveryToken)
	return t.Wrapped, err
}
