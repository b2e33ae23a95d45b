package disks

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/escrow"
)

func TestANodeIsSentAPassphraseButNotADecryptedBackup(t *testing.T) {
	home := state.Home(t.TempDir())
	owner, err := home.Owner()
	nodetest.Must(t, err)
	passphrase, backup := rand.Text()+rand.Text(), strings.Repeat("etcd's data", 100)
	for secret, sent := range map[string]bool{passphrase: true, backup: false} {
		wrapped, err := escrow.Wrap([]byte(secret), owner.RecoveryEncryption)
		nodetest.Must(t, err)
		disk := &nodev1.ExamineDiskResponse{Name: "bulk", WrappedPassphrase: wrapped}
		if got, err := passphraseOf(disk, home.RecoveryFile()); (string(got) == secret) != sent {
			t.Errorf("of %d bytes, %d are sent: %v", len(secret), len(got), err)
		}
	}
}

type diskNode struct{ *nodetest.Node }

func (diskNode) ExamineDisk(context.Context, *nodev1.ExamineDiskRequest) (*nodev1.ExamineDiskResponse, error) {
	return &nodev1.ExamineDiskResponse{Id: "as-examined"}, nil
}

func (n diskNode) WipeDisk(_ context.Context, r *nodev1.WipeDiskRequest) (*nodev1.WipeDiskResponse, error) {
	n.Record("wipe " + r.GetId())
	return &nodev1.WipeDiskResponse{}, nil
}

func (n diskNode) RepairDisk(_ context.Context, r *nodev1.RepairDiskRequest) (*nodev1.RepairDiskResponse, error) {
	n.Record(fmt.Sprint("repair, dry run ", r.GetDryRun()))
	return &nodev1.RepairDiskResponse{}, nil
}

func TestADiskIsChangedOnlyOnAChosenNodeAndWithConsent(t *testing.T) {
	fake := nodetest.NewCluster(t)
	fake.Add(diskNode{nodetest.Controller("a")}, diskNode{nodetest.Worker("b")})
	cluster := fake.Conn()
	nodetest.WantError(t, Wipe(t.Context(), cluster, "sdb"), "say which node")

	cluster.Node, cluster.UI.Yes = "b", false
	nodetest.WantError(t, Wipe(t.Context(), cluster, "sdb"), "pass --yes")
	nodetest.WantError(t, Repair(t.Context(), cluster, io.Discard, "data"), "pass --yes")

	cluster.UI.Yes = true
	nodetest.Must(t, Wipe(t.Context(), cluster, "sdb"))
	fake.WantEvents("b: repair, dry run true", "b: wipe as-examined")
}
