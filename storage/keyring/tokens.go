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
	Also []tpm.Sealed `json:"also,omitempty"`
	// AnyState has it sealed to the TPM alone: for good without SecureBoot, and otherwise for a firmware update.
	AnyState   tpm.Sealed `json:"anyState,omitzero"`
	SecureBoot bool       `json:"secureBoot,omitempty"`
	// Passing says that Also is only for a boot in which the firmware's keys were changed.
	Passing bool `json:"passing,omitempty"`
	// MAC proves the [terms] that the five fields above state.
	MAC []byte `json:"mac,omitempty"`

	Wrapped []byte `json:"wrapped,omitempty"`
	// For is the key that Wrapped is encrypted to. A restore can change the owner.
	For []byte `json:"for,omitempty"`
}

func (t token) store(ctx context.Context, h luks.Header, id int) error {
	// It names no keyslot: an adopted disk has its passphrase in any, and cryptsetup refuses one that is empty.
	t.Type, t.Keyslots, t.Version = tokenType(id), []string{}, tokenVersion
	encoded, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return h.SetToken(ctx, id, encoded)
}

// parseToken refuses a token of another type or version.
func parseToken(data []byte, id int) (token, error) {
	var t token
	err := json.Unmarshal(data, &t)
	if err != nil || t.Type != tokenType(id) || t.Version != tokenVersion {
		return t, fmt.Errorf("found the token %.40q version %d, where this release reads %s version %d",
			t.Type, t.Version, tokenType(id), tokenVersion)
	}
	return t, nil
}

// readTokens returns Keelson's tokens by ID. It leaves out any that an operator has added after those.
func readTokens(ctx context.Context, h luks.Header) (map[int]token, error) {
	const failure = "read the key of %s, which is left as it is: %w"
	raw, err := h.Tokens(ctx)
	if err != nil {
		return nil, fmt.Errorf(failure, h.Device, err)
	}
	tokens := map[int]token{}
	for _, id := range []int{clearToken, sealedToken, recoveryToken} {
		if raw[id] == nil {
			continue
		}
		t, err := parseToken(raw[id], id)
		if err != nil {
			return nil, fmt.Errorf(failure, h.Device, err)
		}
		tokens[id] = t
	}
	return tokens, nil
}

// CheckHeader checks a volume's header before the volume is opened: its cipher, and the versions of its tokens.
func CheckHeader(ctx context.Context, h luks.Header) error {
	_, err := readTokens(ctx, h)
	return err
}

// Wrapped returns the encrypted passphrase from what "cryptsetup token export --token-id 2" prints.
func Wrapped(exported []byte) ([]byte, error) {
	t, err := parseToken(exported, recoveryToken)
	return t.Wrapped, err
}
