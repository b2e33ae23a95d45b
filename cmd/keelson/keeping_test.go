package main

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/lifecycle"
	"github.com/keelson-os/keelson/cli/state"
)

// machines gives the home a local cluster that is off, and whose disks hold the thesis.
func (d *desk) machines(names ...string) {
	var plans []localcluster.Plan
	for _, name := range names {
		plans = append(plans, localcluster.Plan{Name: name})
	}
	settings := localcluster.Settings{Isolated: true}
	local, err := localcluster.Create(d.Context(), lifecycle.Dir(d.home), "", settings, plans...)
	d.must(err)
	for _, m := range local.Machines {
		d.write(m.Disk(), []byte(thesis))
	}
	d.must(d.home.Save(state.Cluster{Local: true, Secret: "the old secret"}))
}

func TestAnUpThatIsRefusedLeavesNoClusterInTheHome(t *testing.T) {
	d := newDesk(t)
	d.image("in.raw")
	d.write("cluster.yaml", []byte("{apiVersion: keelson/v1, kind: Cluster, name: lab}\n---\n"+
		"{apiVersion: keelson/v1, kind: Node, name: controller-1, roles: [worker]}"))
	d.refuses("up --image in.raw --config cluster.yaml", "begins with both roles")
	if _, err := d.home.Cluster(); !errors.Is(err, state.ErrNoCluster) {
		t.Errorf("the home has a cluster: %v", err)
	}
}

func TestALostListOfMachinesIsNoFreshStart(t *testing.T) {
	d := newDesk(t)
	d.image("in.raw")
	d.machines("controller-1")
	d.must(os.Remove(d.home.Path("local/machines.json")))
	before := d.read(d.home.Path("cluster.json"))
	d.refuses("up --image in.raw", "has no machines.json")
	d.refuses("down --delete --yes", "has no machines.json")
	d.holds(d.home.Path("cluster.json"), before)
	d.holds(d.home.Path("local/controller-1/disk.raw"), []byte(thesis))
}

func TestDeletingMachinesShowsWhatGoesAndTakesNothingElse(t *testing.T) {
	d := newDesk(t)
	d.run("init")
	d.machines("controller-1", "worker-1", "worker-2")
	key := d.read(d.home.RecoveryFile())
	d.write(d.home.Path("cache/thesis"), []byte(thesis))
	d.write(d.home.Path("cache/discovery/servergroups.json"), nil)
	d.write(d.home.Path("local/copy/disk.raw"), nil)

	d.refuses("vm delete worker-2", d.home.Path("local/worker-2/disk.raw")+", with all volumes")
	d.run("vm delete worker-2 --yes")
	d.refuses("down --delete", "the disks of controller-1, worker-1, copy, with all volumes")
	d.holds(d.home.Path("local/worker-1/disk.raw"), []byte(thesis))

	clitest.Mentions(t, d.run("down --delete --yes"), "the disks of controller-1")
	d.holds(d.home.RecoveryFile(), key)
	d.holds(d.home.Path("cache/thesis"), []byte(thesis))
	for _, pattern := range []string{"local*", "cluster.json*", "cache/discovery"} {
		if left, _ := filepath.Glob(d.home.Path(pattern)); len(left) > 0 { // the pattern is valid
			t.Errorf("%s is left", left)
		}
	}
}

func TestDeletingAContextShowsEveryKeyAndFileInIt(t *testing.T) {
	d := newDesk(t)
	d.run("--context lab init")
	backup := d.home.Path("contexts/lab/cluster.backup")
	d.write(backup, []byte(thesis))
	shown := d.refuses("context delete lab", "pass --yes")
	clitest.Mentions(t, shown, "keys/recovery.json: the recovery key", "keys/image.pem: the image key", backup)
	d.holds(backup, []byte(thesis))
	d.run("context delete lab --yes")
	d.refuses("context use lab", "there is no context")
}

func TestAnInterruptedDeletionIsFinished(t *testing.T) {
	d := newDesk(t)
	d.run("init")
	d.machines("controller-1")
	d.must(os.Rename(d.home.Path("local"), d.home.Path("local.deleted")))
	d.write(d.home.Path("local.new/controller-1/disk.raw"), nil)
	d.run("down --delete --yes")
	for _, pattern := range []string{"local*", "cluster.json*"} {
		if left, _ := filepath.Glob(d.home.Path(pattern)); len(left) > 0 { // the pattern is valid
			t.Errorf("%s is left", left)
		}
	}
}
