package keyring

import (
	"context"
	"crypto/ecdh"
	"errors"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/luks"
)

// owned returns the keyring of a new node that has no TPM, and its owner's recovery key.
func owned(t *testing.T) (*Keyring, *ecdh.PrivateKey) {
	private, public := recoveryKey(t)
	k := New(newHeader(t), noTPM, false)
	imagetest.Must(t, k.Create(t.Context(), "state"))
	imagetest.Must(t, k.AddRecoveryToken(t.Context(), public))
	return k, private
}

// tokenless returns a further disk's header as the first release made it.
func tokenless(t *testing.T, k *Keyring) luks.Header {
	h := newHeader(t)
	imagetest.Must(t, h.Format(t.Context(), k.Passphrase(), "keelson-disk-bulk"))
	return h
}

// recovered returns the passphrase that the recovery key gets from the header alone, having seen it open that.
func recovered(t *testing.T, h luks.Header, key *ecdh.PrivateKey) []byte {
	t.Helper()
	wrapped, err := WrappedIn(t.Context(), h)
	imagetest.Must(t, err)
	passphrase, err := escrow.Unwrap(wrapped, key)
	imagetest.Must(t, err)
	imagetest.Must(t, h.Test(t.Context(), passphrase))
	return passphrase
}

func TestAFurtherDiskOpensByItselfWithTheRecoveryKey(t *testing.T) {
	k, key := owned(t)
	further := tokenless(t, k)
	imagetest.Must(t, k.Share(t.Context(), further))
	if inHeader(t, further, recovered(t, further, key)) {
		t.Error("the passphrase is in the clear")
	}

	// A restore can change the owner, also while the disk is away.
	next, public := recoveryKey(t)
	k.Journal = filepath.Join(t.TempDir(), "journal")
	imagetest.Must(t, k.Replace(t.Context(), public, Volumes{Data: tokenless(t, k)}, func(string) {}))
	imagetest.Must(t, k.Share(t.Context(), further))
	recovered(t, further, next)

	stranger, _ := owned(t)
	if stranger.Share(t.Context(), further) == nil {
		t.Error("a node whose passphrase does not open the disk replaces its token")
	}
	recovered(t, further, next)
}

func TestNoFurtherDiskIsReadyBeforeThereIsARecoveryToken(t *testing.T) {
	k := New(newHeader(t), noTPM, false)
	imagetest.Must(t, k.Create(t.Context(), "state"))
	if k.Share(t.Context(), tokenless(t, k)) == nil {
		t.Error("it is ready")
	}
}

func TestAnAdoptionSurvivesAPowerCutAtEachStep(t *testing.T) {
	dead, key := owned(t)
	heir := New(newHeader(t), noTPM, false)
	imagetest.Must(t, heir.Create(t.Context(), "state"))
	imagetest.Must(t, heir.AddRecoveryToken(t.Context(), dead.tokens[recoveryToken].For))
	errCut := errors.New("the power is cut")
	for steps := 0; ; steps++ {
		further := tokenless(t, dead)
		imagetest.Must(t, dead.Share(t.Context(), further))
		if steps == 0 && heir.Adopt(t.Context(), further, []byte("a guess")) == nil {
			t.Fatal("a guess opens the disk")
		}
		left := steps
		failing := luks.Header{Device: further.Device}
		failing.Run = func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error) {
			if left--; left < 0 {
				return nil, errCut
			}
			return further.Run(ctx, input, name, args...)
		}
		err := heir.Adopt(t.Context(), failing, recovered(t, further, key))
		if errors.Is(err, errCut) {
			imagetest.Must(t, heir.Adopt(t.Context(), further, recovered(t, further, key)))
		}
		if string(recovered(t, further, key)) != string(heir.Passphrase()) {
			t.Fatalf("after a cut at step %d, the token does not hold the new node's passphrase: %v", steps, err)
		}
		if !errors.Is(err, errCut) {
			if err != nil || further.Test(t.Context(), dead.Passphrase()) == nil {
				t.Errorf("the former passphrase still opens the disk: %v", err)
			}
			return
		}
	}
}
