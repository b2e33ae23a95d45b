package main

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/init/machine"
	"github.com/keelson-os/keelson/services/node/diskkeys"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/services/node/update"
	"github.com/keelson-os/keelson/services/workload/kubernetes"
	"github.com/keelson-os/keelson/storage/disk"
)

// wired wires the graph of a machine with disks, and runs none of it.
func wired(t *testing.T) (node, *graph.Graph) {
	t.Helper()
	allDisks := &disks.Set{System: &disk.Disk{}}
	n := node{logs: &logs.Store{}, view: kubernetes.NewView(),
		Machine: machine.Machine{Disks: allDisks, DiskKeys: &diskkeys.Keys{Disks: allDisks}, Slots: &update.Slots{}}}
	services, err := n.services()
	if err != nil {
		t.Fatal(err)
	}
	g, err := graph.New(n.logs.Logger, services...)
	if err != nil {
		t.Fatal(err)
	}
	return n, g
}

// needs returns the services that each service needs.
func needs(t *testing.T) map[string][]string {
	t.Helper()
	_, g := wired(t)
	all, _ := g.Statuses()
	byName := map[string][]string{}
	for _, s := range all {
		byName[s.Name] = s.Needs
	}
	return byName
}

func TestTheNodeAPIWaitsForNothing(t *testing.T) {
	if got, ok := needs(t)["node-api"]; !ok || len(got) > 0 {
		t.Errorf("node-api is in the graph: %t, and needs %v", ok, got)
	}
}

func TestKubernetesWaitsForWhatGuardsPods(t *testing.T) {
	got := needs(t)["kubernetes"]
	for _, name := range []string{"firewall", "pod-network", "pods"} {
		if !slices.Contains(got, name) {
			t.Errorf("kubernetes would start before %s: it needs only %v", name, got)
		}
	}
}

func TestNoLinkComesUpBeforeTheFirewallsBase(t *testing.T) {
	if got := needs(t)["network"]; !slices.Contains(got, "firewall-base") {
		t.Errorf("the network needs only %v", got)
	}
}

// At a shutdown, a service stops before those that it watches.
func TestVolumesGoAfterThePodsAndBeforeTheirDaemons(t *testing.T) {
	_, g := wired(t)
	all, _ := g.Statuses()
	for first, later := range map[string][]string{
		"pods":            {"volume-shutdown"},
		"volume-shutdown": {"udev", "iscsi", "nfs-locks"},
	} {
		s, _ := graph.Find(all, first)
		for _, name := range later {
			if !slices.Contains(s.Watches, name) {
				t.Errorf("%s may stop before %s, which watches only %v", name, first, s.Watches)
			}
		}
	}
}
