package namespaces

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// keyOf returns what stands for a node's present key in a list of revocations.
func keyOf(t *testing.T, m rig.Inside) string {
	t.Helper()
	id := must[*identity.Identity](t)(identity.Load(m.Stored(layout.Identity)))
	key := must[pki.Certificate](t)(pki.ParseCertificate(id.Credential))
	return revocation.Digest(key.Certificate.RawSubjectPublicKeyInfo)
}

func revokedOn(t *testing.T, m rig.Inside) []string {
	t.Helper()
	return must[membership.List](t)(membership.ListFormat.Load(m.Stored(layout.MemberList))).Keys.Revocations.Nodes
}

func TestLongAReadmittedNodeKeepsItsVolumes(t *testing.T) {
	c, dir := rig.New(t, localcluster.Namespaces), t.TempDir()
	beforeJoin, beforeRemoval := filepath.Join(dir, "before-join"), filepath.Join(dir, "before-removal")
	c.Run(t, c.Up()...)
	c.Run(t, "backup", beforeJoin, "--no-volumes")
	c.Run(t, c.Up("--workers", "1")...)
	c.ImportBusybox(t, "--node", rig.Worker)
	c.Claim(t, "db", "64Mi", "")
	c.Kubectl(t, "annotate", "pvc", "db", "volume.kubernetes.io/selected-node="+rig.Worker)
	c.RunPod(t, rig.Pod{Name: "writer", Node: rig.Worker, Claim: "db"})
	c.Shell(t, "writer", "echo rows > /data/table; sync")
	c.Kubectl(t, "delete", "pod", "writer", "--now")
	c.Run(t, "backup", beforeRemoval, "--no-volumes")
	volume, worker, controller := c.VolumeOf(t, "db"), c.Inside(t, rig.Worker), c.Inside(t, rig.Node)

	var oldKeys []string
	readmit := func(t *testing.T) {
		t.Helper()
		c.Await(t, "no longer accepts this node", "vm", "console", rig.Worker)
		oldKeys = append(oldKeys, keyOf(t, worker))
		c.Run(t, "nodes", "readmit", rig.Worker)
		if slices.Contains(oldKeys, keyOf(t, worker)) {
			t.Error("the node has come back with an old key")
		}
		for _, key := range oldKeys {
			if !slices.Contains(revokedOn(t, controller), key) {
				t.Errorf("the old key %s is not revoked", key)
			}
		}
	}
	read := func(t *testing.T) {
		t.Helper()
		c.AwaitVolume(t, volume, "default/db", "bound")
		c.RunPod(t, rig.Pod{Name: "reader", Claim: "db"})
		c.AwaitShell(t, "reader", "cat /data/table", "rows")
		c.Kubectl(t, "delete", "pod", "reader", "--now")
	}
	clitest.InTurn(t, []clitest.Step{
		{Name: "ARemovedNodeDoesNotReturnByItself", Run: func(t *testing.T) {
			c.Run(t, "nodes", "remove", rig.Worker, "--yes")
			c.Run(t, "vm", "cut", rig.Worker)
			c.Refuses(t, "no longer accepts this node", "up")
			clitest.AwaitRow(t, c.CLI, func(r struct{ Name, Note string }) bool {
				return r.Name == volume && r.Note == "its machine is not in the cluster"
			}, "volumes", "list")
		}},
		{Name: "ItIsReadmittedWithItsVolume", Run: func(t *testing.T) {
			readmit(t)
			read(t)
		}},
		{Name: "AgainChangesNothing", Run: func(t *testing.T) {
			key, process := keyOf(t, worker), worker.Init()
			c.Run(t, "nodes", "readmit", rig.Worker)
			rig.Equal(t, "the key", keyOf(t, worker), key)
			rig.Equal(t, "the node's first process", worker.Init(), process)
		}},
		{Name: "ABackupWithTheOldKeyDoesNotBringThatBack", Run: func(t *testing.T) {
			c.Run(t, "restore", beforeRemoval, "--node", rig.Node, "--yes")
			clitest.AwaitRows(t, c.CLI, func(rows []clitest.Member) bool { return len(rows) == 1 }, "nodes", "list")
			readmit(t)
			read(t)
		}},
		{Name: "ANodeThatJoinedAfterTheBackupBringsOrphans", Run: func(t *testing.T) {
			c.Run(t, "restore", beforeJoin, "--node", rig.Node, "--yes")
			readmit(t)
			c.AwaitVolume(t, volume, "default/db", "orphaned")
			c.Run(t, "volumes", "undelete", volume)
			read(t)
		}},
	})
}

func TestLongNodesAreReadmittedAfterARotationIsUndone(t *testing.T) {
	if !apart(t) {
		return
	}
	c, file := newCluster(t), filepath.Join(t.TempDir(), "cluster.backup")
	c.seed(t, "v", "worker")
	c.seed(t, "w", "worker")
	c.AwaitAllReady(t, 3)
	c.Run(t, "backup", file, "--no-volumes")
	c.seed(t, "b", "controller")
	c.AwaitAllReady(t, 4)
	c.introduce(t, "v", "w")
	c.Run(t, "certs", "rotate", "node", "--yes")
	b, v, w := c.nodes["b"], c.nodes["v"], c.nodes["w"]
	b.Off(t)
	v.Off(t)
	newKey := func(n node) string { return n.AwaitConsole(t, `(?s).*`+layout.ConsoleNewKey+`(\w+)\n`)[1] } // the last

	clitest.InTurn(t, []clitest.Step{
		{Name: "AWorkerThatIsConnectedButAheadNeedsNoConsole", Run: func(t *testing.T) {
			restoreOn(t, c.CLI, c.nodes["a"], file, "--node", "a") // whose key the worker knows
			c.AwaitMember(t, "w", "connected")
			old := keyOf(t, w.Inside())
			c.Run(t, "nodes", "readmit", "w")
			rig.Equal(t, "the old key is revoked", slices.Contains(revokedOn(t, w.Inside()), old), true)
			id := must[*identity.Identity](t)(identity.Load(w.stored(layout.Identity)))
			rig.Equal(t, "the rotation's step", id.Step, 0)
		}},
		{Name: "AWorkerThatTrustsNoControllerKeepsItsNode", Run: func(t *testing.T) {
			w.Off(t)
			c.nodes["a"].Off(t)
			n, code := c.blank(t)
			c.nodes["n"] = n
			c.Run(t, "restore", file, n.api, code, "--name", "n", "--yes")
			c.introduce(t, "n")
			c.Run(t, "nodes", "remove", "a", "--yes")
			v.On(t)
			v.AwaitConsole(t, "peer-api is running")
			v.AwaitConsole(t, "network is running")
			c.Run(t, "nodes", "locate", n.api, v.api)
			c.AwaitMember(t, "v", "disconnected")
			object := []string{"get", "node", "v", "-o", "jsonpath={.metadata.uid} {.spec.podCIDR}"}
			before := c.Kubectl(t, object...)
			c.Run(t, "nodes", "readmit", "v")
			c.AwaitMember(t, "v", "connected")
			rig.Equal(t, "the Node", c.Kubectl(t, object...), before)
		}},
		{Name: "ACopyOfTheDiskIsNotTakenForTheMachine", Run: func(t *testing.T) {
			copied := c.machine(t, "")
			if err := os.CopyFS(copied.stored(layout.State), os.DirFS(b.stored(layout.State))); err != nil {
				t.Fatal(err)
			}
			copied.On(t)
			defer copied.Off(t)
			b.On(t)
			for _, n := range []node{b, copied} {
				n.AwaitConsole(t, "trust is running")
				n.AwaitConsole(t, "network is running")
				c.Refuses(t, "give that key with --fingerprint", "nodes", "readmit", "b", "--at", n.api, "--yes")
			}
			c.Refuses(t, "may be a copy", "nodes", "readmit", "b", "--at", copied.api, "--fingerprint", newKey(b))
			c.Refuses(t, "there is no node", "nodes", "roles", "b", "worker")
		}},
		{Name: "AKeyDoesNotOutlastAPowerCut", Run: func(t *testing.T) {
			earlier := newKey(b)
			b.On(t)
			b.AwaitConsole(t, "trust is running")
			b.AwaitConsole(t, "network is running")
			c.Refuses(t, "a new key in each boot", "nodes", "readmit", "b", "--at", b.api, "--fingerprint", earlier)
		}},
		{Name: "AFormerControllerKeepsNoSecret", Run: func(t *testing.T) {
			must[os.FileInfo](t)(os.Stat(b.stored(layout.ControllerSecrets)))
			c.Run(t, "nodes", "readmit", "b", "--at", b.api, "--fingerprint", newKey(b))
			awaitGone(t, b.stored(layout.ControllerSecrets), b.stored(layout.PKICache), b.stored(layout.RecoveryOrder),
				b.stored(layout.EtcdData, "member"), b.stored(layout.Readmission))
			c.awaitKeptBackup(t, "unseated", "--node", "b")
			c.expectVoters(t, "n")
		}},
		{Name: "TheRecoveryKeyOpensANodeThatDoesNotKnowTheAdmin", Run: func(t *testing.T) {
			c.Run(t, "nodes", "remove", "b", "--yes")
			b.AwaitConsole(t, "no longer accepts this node")
			ada, recoveryKey := c.AddUser(t, "ada", "admin"), state.Home(c.Home).RecoveryFile()
			readmit := []string{"nodes", "readmit", "b", "--at", b.api, "--roles", "controller"}
			ada.Refuses(t, "name the recovery key", readmit...)
			readmit = append(readmit, "--key", recoveryKey)
			ada.Refuses(t, "give that key with --fingerprint", readmit...)
			ada.Run(t, append(readmit, "--fingerprint", newKey(b))...)
			c.expectVoters(t, "b n")
		}},
	})
}
