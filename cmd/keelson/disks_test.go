package main

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/escrow"
)

func TestANodeIsSentAPassphraseButNotADecryptedBackup(t *testing.T) {
	h := state.Home(t.TempDir())
	owner, err := h.Owner()
	if err != nil {
		t.Fatal(err)
	}
	for secret, sent := range map[string]bool{rand.Text() + rand.Text(): true, strings.Repeat("etcd's data", 100): false} {
		wrapped, err := escrow.Wrap([]byte(secret), owner.RecoveryEncryption)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := openPassphrase(h.RecoveryFile(), wrapped); (string(got) == secret) != sent {
			t.Errorf("of %d bytes, %d are sent: %v", len(secret), len(got), err)
		}
	}
}
