package keys

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/image/imagetest"
	"github.com/keelson-os/keelson/image/update"
	"github.com/keelson-os/keelson/storage/escrow"
)

func TestTheUserHearsWhereTheRecoveryKeyIsUnlessItWasInTheHome(t *testing.T) {
	home := state.Home(t.TempDir())
	said := func() string {
		var text strings.Builder
		_, err := Owner(home, ui.UI{Messages: &text})
		nodetest.Must(t, err)
		return text.String()
	}
	if got := said(); !strings.HasPrefix(got, "A new recovery key") {
		t.Errorf("at first: %q", got)
	}
	if got := said(); got != "" {
		t.Errorf("the second time: %q", got)
	}
	nodetest.Must(t, os.Remove(home.RecoveryFile()))
	if got := said(); !strings.Contains(got, "was moved out of this home") {
		t.Errorf("with the key offline: %q", got)
	}
}

func TestAnUpdateIsSignedInPlaceOnceTheHomeHasAKey(t *testing.T) {
	home, path := state.Home(t.TempDir()), filepath.Join(t.TempDir(), "in.update")
	unsigned, err := os.Create(path)
	nodetest.Must(t, err)
	defer unsigned.Close()
	kernel, root := imagetest.Parts(t)
	nodetest.Must(t, update.Write(unsigned, update.Header{Release: imagetest.Release()}, kernel, root, nil))

	nodetest.WantError(t, Sign(t.Context(), home, ui.UI{}, path, path, nil), "has no image key")
	nodetest.Must(t, Init(home, ui.UI{}, "", ""))
	nodetest.Must(t, Sign(t.Context(), home, ui.UI{}, path, path, nil))
	signed, err := os.Open(path)
	nodetest.Must(t, err)
	defer signed.Close()
	if u, err := update.Open(signed); err != nil || !u.Signed() {
		t.Errorf("it is not signed: %v", err)
	}
}

type lockedNode struct{ *nodetest.Node }

func (n lockedNode) Unlock(_ context.Context, r *nodev1.UnlockRequest) (*nodev1.UnlockResponse, error) {
	n.Record(string(r.GetPassphrase()))
	return &nodev1.UnlockResponse{Warning: "Secure Boot is off"}, nil
}

func TestALockedNodeGetsItsPassphraseAndNothingElse(t *testing.T) {
	c := nodetest.NewCluster(t)
	n := lockedNode{nodetest.Worker("a")}
	c.Add(n)
	wrap := func(secret string) []byte {
		wrapped, err := escrow.Wrap([]byte(secret), c.Owner().RecoveryEncryption)
		nodetest.Must(t, err)
		return wrapped
	}
	unlock := func(protection *nodev1.Protection) error {
		n.Edit(func(s *nodev1.StatusResponse) { s.Name, s.Protection = "", protection })
		stray := conn.Stray{Address: n.Address().NodeAPI, Fingerprint: client.Fingerprint(n.Certificate)}
		return UnlockDisks(t.Context(), c.Conn().WithStray(stray), c.Home.RecoveryFile())
	}
	for want, protection := range map[string]*nodev1.Protection{
		"its disks are not locked": {WrappedPassphrase: wrap("sesame")},
		"its disks hold nothing":   {Locked: true},
		"not a disk's passphrase":  {Locked: true, WrappedPassphrase: wrap(strings.Repeat("x", maxPassphrase+1))},
	} {
		nodetest.WantError(t, unlock(protection), want)
	}
	nodetest.Must(t, unlock(&nodev1.Protection{Locked: true, WrappedPassphrase: wrap("sesame")}))
	c.WantEvents("a: sesame")
	if !strings.HasSuffix(c.Said(), "is starting. Warning: Secure Boot is off\n") {
		t.Errorf("it said %q", c.Said())
	}
}
