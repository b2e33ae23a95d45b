package luks

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/base/process"
)

func TestTokensAreReadOnlyFromAHeaderWithKeelsonsCipher(t *testing.T) {
	const good, none = `"encryption": "aes-xts-plain64"`, `"encryption": "cipher_null-ecb"`
	for name, c := range map[string]struct {
		segment, keyslot string
		accepted         bool
	}{
		"Keelson's":               {good, good, true},
		"data in the clear":       {none, good, false},
		"a keyslot in the clear":  {good, none, false},
		"no cipher named":         {`"type": "linear"`, good, false},
		"a decoy in another case": {none + `, "Encryption": "aes-xts-plain64"`, good, false},
	} {
		dump := fmt.Sprintf(`{"tokens": {"2": {}}, "segments": {"0": {%s}}, "keyslots": {"0": {"area": {%s}}}}`,
			c.segment, c.keyslot)
		h := Header{Run: func(context.Context, []byte, string, ...string) ([]byte, error) { return []byte(dump), nil }}
		tokens, err := h.Tokens(t.Context())
		if (err == nil) != c.accepted || (tokens[2] != nil) != c.accepted {
			t.Errorf("%s gives %d tokens: %v", name, len(tokens), err)
		}
	}
}

func TestOnlyAWrongPassphraseCountsAsRefused(t *testing.T) {
	reaper := process.NewReaper("")
	h := Header{Device: filepath.Join(t.TempDir(), "partition")}
	h.Run = func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error) {
		return reaper.RunAs(ctx, "/sbin/"+name, input, name, append(args, "--disable-locks")...)
	}
	if err := h.Test(t.Context(), []byte("first")); err == nil || IsRefusal(err) {
		t.Errorf("a device that is not there gives %v", err)
	}
	if err := os.WriteFile(h.Device, make([]byte, 16<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := h.Format(t.Context(), []byte("first"), "label"); err != nil {
		t.Fatal(err)
	}
	if err := h.Test(t.Context(), []byte("first")); err != nil {
		t.Errorf("the passphrase gives %v", err)
	}
	if err := h.Test(t.Context(), []byte("second")); !IsRefusal(err) {
		t.Errorf("a wrong passphrase gives %v", err)
	}
}
