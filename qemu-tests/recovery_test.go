//go:build qemu

package qemutests

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// survivor is the controller that is damaged, is rebuilt, and then outlives the others.
const survivor = "controller-2"

func TestEtcdRecoversOnThreeControllers(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.Add(t, "consensus: {quotaMiB: 16}\n")
	n.Run(t, n.Up("--controllers", "3")...)
	n.Run(t, "--node", survivor, "images", "import", rig.Archive(t, rig.Busybox(t), tools))
	n.KeepSecret(t)
	clitest.InTurn(t, []clitest.Step{
		{Name: "BadBackupsChangeNothing", Run: n.badBackupsChangeNothing},
		{Name: "AFullEtcdClears", Run: n.aFullEtcdClears},
		{Name: "ADamagedMemberIsRebuilt", Run: n.aDamagedMemberIsRebuilt},
		{Name: "LostQuorumIsRecoveredFrom", Run: n.lostQuorumIsRecoveredFrom},
	})
}

func (n *node) badBackupsChangeNothing(t *testing.T) {
	file, stranger := filepath.Join(t.TempDir(), "cluster.backup"), n.CLI
	stranger.Home = t.TempDir()
	stranger.Run(t, "init")
	n.Run(t, "backup", file)
	n.kubectl(t, "create", "configmap", "later")
	boot := func() string {
		return n.Run(t, "--node", survivor, "inspect", "file", "/proc/sys/kernel/random/boot_id")
	}
	before, whole := boot(), must[[]byte](t)(os.ReadFile(file))

	// With --force, nothing but the check of the file stands in the way.
	restore := []string{"--node", survivor, "restore", "--yes"}
	n.Refuses(t, "truncated or has been altered", append(restore, "--force", rig.File(t, "short", string(whole[:len(whole)-1000])))...)
	n.Refuses(t, "another recovery key", append(restore, "--force", file, "--key", home.Home(stranger.Home).RecoveryFile())...)
	n.Refuses(t, "still runs", append(restore, file)...)
	equal(t, "the boot", boot(), before)
	n.Run(t, "--node", survivor, "kubectl", "get", "configmap", "later")
	n.AwaitThreeVoters(t, 3)
}

func (n *node) aFullEtcdClears(t *testing.T) {
	api, count := ledger.NewClient(n.Credential(t), time.Minute, n.Dialer(t, n.Machine(t).Host.Addr().String()+fmt.Sprint(":", layout.APIServerPort))), 0
	add := func() error {
		count++
		return api.AddBallast(t.Context(), count, 400_000)
	}
	fillUntil := func(what string, reached func(added error) bool) {
		graphtest.Eventually(t, n.Patience, func() error {
			if err := add(); !reached(err) {
				return errors.Join(fmt.Errorf("after %d objects there is no %s", count, what), err)
			}
			return nil
		})
		t.Logf("%s after %d objects", what, count)
	}
	fillUntil("warning", func(added error) bool {
		if added != nil && strings.Contains(added.Error(), "database space exceeded") {
			t.Fatal("etcd is full, and gave no warning")
		}
		if count < 28 {
			return false
		}
		time.Sleep(10 * time.Second) // for the upkeep to look
		status, _ := n.Try(t.Context(), "status")
		return strings.Contains(status, "etcd is near its quota")
	})
	fillUntil("refusal", func(added error) bool {
		return added != nil && strings.Contains(added.Error(), "database space exceeded")
	})
	n.Await(t, "etcd is full", "status")
	n.HasSecret(t)

	n.Await(t, "deleted", "kubectl", "delete", "configmaps", "--selector=ballast", "--wait=false")
	n.Await(t, "created", "kubectl", "create", "configmap", "room")
	n.Await(t, "defragmented", "--node", survivor, "logs", "etcd-upkeep")
	n.AwaitThreeVoters(t, 3)
	graphtest.Eventually(t, n.Patience, add)
}

func (n *node) aDamagedMemberIsRebuilt(t *testing.T) {
	const database = "/member/snap/db"
	n.Run(t, "--node", survivor, "debug", tools, "--", "sh", "-ec", fmt.Sprintf(
		"kill -STOP %d; yes rotten | head -c $(($(wc -c <%s) - 8192)) | dd of=%[2]s bs=4096 seek=2 conv=notrunc,fsync; kill -9 %[1]d", n.pidOf(t, survivor, "consensus"), "/host"+layout.EtcdData+database))
	n.Await(t, "created", "--node", rig.Node, "kubectl", "create", "configmap", "meanwhile")
	n.Await(t, "damaged-raw", "--node", survivor, "backups", "list")
	n.AwaitThreeVoters(t, 3)
	n.Await(t, "meanwhile", "--node", survivor, "kubectl", "get", "configmap", "meanwhile")
}

func (n *node) lostQuorumIsRecoveredFrom(t *testing.T) {
	serves, container := n.startLasting(t, survivor)
	before, dial := container(), n.Dialer(t, n.Named(t, survivor).Host.Addr().String()+":30080")
	defer throughout(t, "the Service", func() error { _, err := rig.GetThrough(t.Context(), dial, "http://lasting/"); return err })()
	stopLookups := throughout(t, "the Service, by name", serves)
	for _, name := range []string{rig.Node, "controller-3"} {
		n.Run(t, "vm", "delete", name, "--yes")
	}
	n.Await(t, "no quorum", "--node", survivor, "status")
	time.Sleep(2 * time.Minute) // longer than every lease
	stopLookups()               // the recovery restarts the survivor's kubernetes process, and DNS with it
	if said, err := n.Command(t.Context(), "recover", "quorum", "--yes").CombinedOutput(); err != nil || !strings.Contains(string(said), "Any later write is lost") {
		t.Fatalf("%v: %s", err, said)
	}
	equal(t, "the voters", n.Voters(t), survivor)
	n.Shows(t, "-recovery-", "--node", survivor, "backups", "list")
	n.HasSecret(t)
	n.callsLasting(t, survivor)
	equal(t, "the pod's container", container(), before)
}
