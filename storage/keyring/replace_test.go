package keyring

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/luks"
	"github.com/keelson-os/keelson/storage/tpm"
)

// cutAfter has headers fail for good once so many writes have been made to them, as after a power cut.
func cutAfter(writes int, headers ...*luks.Header) (restore func()) {
	run := headers[0].Run
	for _, h := range headers {
		h.Run = func(ctx context.Context, input []byte, name string, args ...string) ([]byte, error) {
			if args[0] != "open" && args[0] != "luksDump" {
				writes--
			}
			if writes < 0 {
				return nil, errors.New("the power is cut")
			}
			return run(ctx, input, name, args...)
		}
	}
	return func() {
		for _, h := range headers {
			h.Run = run
		}
	}
}

func TestAPowerCutAtAnyStepOfAReplacementLocksNothing(t *testing.T) {
	for _, sealed := range []bool{true, false} {
		for writes, done := 0, false; !done; writes++ {
			done = cutReplacement(t, sealed, writes)
		}
	}
}

// cutReplacement reports whether the first try got through.
func cutReplacement(t *testing.T, sealed bool, writes int) bool {
	ctx, state, journal, own := t.Context(), newHeader(t), filepath.Join(t.TempDir(), "journal"), &chip{}
	device := func() tpm.Device {
		if sealed {
			return own.boot(t, 1)
		}
		return noTPM
	}
	oldKey, oldPublic := recoveryKey(t)
	newKey, newPublic := recoveryKey(t)
	k := New(state, device(), true)
	imagetest.Must(t, k.Create(ctx, "state"))
	imagetest.Must(t, k.AddRecoveryToken(ctx, oldPublic))
	old, v, away := k.Passphrase(), Volumes{tokenless(t, k), []luks.Header{tokenless(t, k)}}, tokenless(t, k)
	imagetest.Must(t, k.Share(ctx, v.Further[0]), k.Share(ctx, away))
	k.Journal = journal
	restore := cutAfter(writes, &k.state, &v.Data, &v.Further[0])
	cut := k.Replace(ctx, newPublic, v, func(string) {})
	restore()

	k, why := unlock(t, state, device())
	k.Journal = journal
	if why != "" {
		t.Fatalf("after %d writes it is locked: %s", writes, why)
	}
	present := []luks.Header{state, v.Data, v.Further[0]}
	escrowed, err := escrow.Unwrap(k.tokens[recoveryToken].Wrapped, oldKey)
	if err != nil {
		escrowed = recovered(t, state, newKey)
	}
	imagetest.Must(t, k.PrepareFurther(ctx, v.Further[0]))
	for _, h := range present {
		imagetest.Must(t, h.Test(ctx, k.Passphrase()), h.Test(ctx, escrowed))
	}
	due, err := k.ReplacementDue(newPublic)
	imagetest.Must(t, err)
	if due != (cut != nil) {
		t.Fatalf("after %d writes and the error %v, a replacement is due: %t", writes, cut, due)
	}
	if due {
		imagetest.Must(t, k.Replace(ctx, newPublic, v, func(string) {}))
	}

	imagetest.Must(t, k.PrepareFurther(ctx, away))
	for _, h := range append(present, away) {
		if !luks.IsRefusal(h.Test(ctx, old)) || inHeader(t, h, old) {
			t.Errorf("after %d writes, %s still has the old passphrase", writes, h.Device)
		}
		imagetest.Must(t, h.Test(ctx, recovered(t, state, newKey)))
	}
	recovered(t, v.Further[0], newKey)
	recovered(t, away, newKey)
	if again, why := unlock(t, state, device()); !bytes.Equal(again.Passphrase(), k.Passphrase()) {
		t.Errorf("after %d writes, the next boot is locked: %s", writes, why)
	}
	if sealed {
		own.off()
	}
	return cut == nil
}

// stateAfter returns that of a [chip] that has booted with these keys.
func stateAfter(keys byte) tpm.BootState {
	sum := sha256.Sum256(slices.Concat(make([]byte, sha256.Size), bytes.Repeat([]byte{keys}, sha256.Size)))
	return sum[:]
}

func TestThePassphraseIsSealedForJustTheStatesThatAreNamed(t *testing.T) {
	ctx, state, own := t.Context(), newHeader(t), &chip{}
	_, public := recoveryKey(t)
	k := New(state, own.boot(t, 1), true)
	imagetest.Must(t, k.Create(ctx, "state"))
	imagetest.Must(t, k.AddRecoveryToken(ctx, public))
	opens := func(want ...byte) {
		t.Helper()
		for _, keys := range []byte{1, 2, 3} {
			if _, why := unlock(t, state, own.boot(t, keys)); (why == "") != slices.Contains(want, keys) {
				t.Errorf("it should open with the keys %v; with %d: %q", want, keys, why)
			}
		}
	}
	imagetest.Must(t, k.SealFor(ctx, stateAfter(1), stateAfter(2)))
	opens(1, 2)

	// The firmware has its new keys, and the passphrase is replaced before the next boot.
	k, _ = unlock(t, state, own.boot(t, 1))
	k.Journal = filepath.Join(t.TempDir(), "journal")
	imagetest.Must(t, k.SealFor(ctx, stateAfter(3)))
	_, public = recoveryKey(t)
	imagetest.Must(t, k.Replace(ctx, public, Volumes{Data: tokenless(t, k)}, func(string) {}))
	opens(3)
}

func TestATPMThatMissedAReplacementLeavesTheDisksLockedAndNotLost(t *testing.T) {
	ctx, state, own := t.Context(), newHeader(t), &chip{}
	_, public := recoveryKey(t)
	sealed := New(state, own.boot(t, 1), true)
	imagetest.Must(t, sealed.Create(ctx, "state"))
	imagetest.Must(t, sealed.AddRecoveryToken(ctx, public))

	k, _ := unlock(t, state, noTPM)
	k.Journal = filepath.Join(t.TempDir(), "journal")
	imagetest.Must(t, k.Recover(ctx, sealed.Passphrase()))
	key, public := recoveryKey(t)
	imagetest.Must(t, k.Replace(ctx, public, Volumes{Data: tokenless(t, k)}, func(string) {}))

	k, _ = unlock(t, state, own.boot(t, 1))
	imagetest.Must(t, k.Recover(ctx, recovered(t, state, key)))
	if _, why := unlock(t, state, own.boot(t, 1)); why != "" {
		t.Errorf("it is locked again: %s", why)
	}
}
