//go:build qemu

package qemutests

import (
	"math/rand/v2"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/backupcheck"
	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// Only a machine has the freezer, quotas, and the image's own ext4.
func TestThreeBackupsOfABusyDatabase(t *testing.T) {
	c := rig.New(t, localcluster.QEMU)
	c.Patience *= 2 // A capture gives way to all else, which leaves it little of an emulated CPU.
	// A database and its backups keep that CPU busy for minutes, and Kubernetes must not lose its leases meanwhile.
	c.Add(t, "slowdown: 12\n")
	c.Run(t, c.Up()...)
	fast := backupcheck.Cluster{Cluster: rig.New(t, localcluster.Namespaces)}
	fast.Run(t, fast.Up()...)
	fast.ImportWitness(t)
	backupcheck.Prepare(t, c).CheckDatabase(t, fast, backupcheck.Load{Backups: 3, Every: "45s", Rate: 2})
}

// Only here does a cut lose what the disk had not flushed.
func TestBackupsOutlastPowerCuts(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.disks = faults.ServeDisks(t, n.Home, rig.Node)
	n.Run(t, n.Up()...)
	r := rand.New(rand.NewPCG(1, 1))
	cut := func(t *testing.T) { t.Log(n.cut(t, rig.Node, r)) }
	backupcheck.Cuts{Cluster: backupcheck.Prepare(t, n.Cluster), Cut: cut, Every: "20s", Rounds: 1}.Check(t)
	t.Run("TheRestoredVolumeHasItsQuota", func(t *testing.T) {
		n.Shell(t, "files-0", "fallocate -l 100M /data/fits")
		clitest.Mentions(t, n.Shell(t, "files-0", "! fallocate -l 200M /data/beyond 2>&1"), "quota exceeded")
	})
}
