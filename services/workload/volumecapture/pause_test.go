package volumecapture

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
)

// pause pauses the pods of the volume "data", with the freezer that the service would choose.
func (n *node) pause(ctx context.Context, limit time.Duration) (*pause, error) {
	finder := &podFinder{pods: n.pods, bundles: n.bundles}
	return pauser{finder: finder, ledger: n.ledger, freezer: n.newFreezer(), group: []string{"data"}}.pause(ctx, limit)
}

func TestOnlyThePodsOfTheVolumeAreStopped(t *testing.T) {
	n := newNode(t)
	user, bystander := n.startPod("user", "data"), n.startPod("bystander", "other")
	paused := must(n.pause(t.Context(), time.Hour))
	user.wantStopped()
	bystander.awaitRunning()
	if !slices.Equal(paused.pids, []int{user.shim.PID, user.counter.PID}) {
		t.Errorf("it has paused %v", paused.pids)
	}
	check(paused.resume())
	user.awaitRunning()
	if _, err := os.Stat(n.ledger.path); !isAbsent(err) {
		t.Errorf("the ledger is still there: %v", err)
	}
}

func TestAProcessThatWasStoppedStaysSo(t *testing.T) {
	n := newNode(t)
	p := n.startPod("database", "data")
	check(p.counter.setStopped(true))
	check(await(t.Context(), p.counter.isStill))
	check(must(n.pause(t.Context(), time.Hour)).resume())
	p.wantStopped()
}

func TestAProcessThatHasTakenOverAPIDGetsNoSignal(t *testing.T) {
	p := newNode(t).startPod("database", "data")
	check(processID{PID: p.counter.PID, Start: p.counter.Start - 1}.setStopped(true))
	p.awaitRunning()
	p.awaitRunning()
}

func TestAPauseThatHasNotHeldSaysSo(t *testing.T) {
	for want, breakIt := range map[string]func(*node, pod){
		"was continued":    func(_ *node, p pod) { check(p.counter.setStopped(false)) },
		"during the pause": func(n *node, _ pod) { n.startPod("latecomer", "data", "own") },
	} {
		n := newNode(t)
		p := n.startPod("database", "data", "first")
		paused := must(n.pause(t.Context(), time.Hour))
		breakIt(n, p)
		p.awaitRunning() // There is no use in keeping it paused.
		fails(t, paused.resume(), want)
	}
	n := newNode(t)
	p := n.startPod("database", "data")
	paused := must(n.pause(t.Context(), time.Second))
	p.awaitRunning()
	running := time.Now()
	fails(t, paused.resume(), "its limit of 1s; "+errAllowMore.Error())
	if most := running.Sub(paused.deadline) + 2*time.Second; paused.took < time.Second || paused.took > most {
		t.Errorf("it says that it took %s", paused.took)
	}
}

func TestAContainerThatHasLostItsShimIsNotTakenForPaused(t *testing.T) {
	n := newNode(t)
	elsewhere := newNode(t).startPod("elsewhere", "data")
	write(n.declarePod("database", "", "data")+"/init.pid", fmt.Sprint(elsewhere.counter.PID))
	fails(t, must(n.pause(t.Context(), time.Hour)).resume(), "the pod shop/database ran during the pause")
}

// A fakeCgroup is a directory with the files of a cgroup. Tests must not touch the host's.
type fakeCgroup string

func (n *node) cgroup(path, frozen, events, pids string) fakeCgroup {
	n.cgroups = n.root + "/cgroup"
	dir := filepath.Join(n.cgroups, path)
	write(dir+"/cgroup.freeze", frozen+"\n")
	write(dir+"/cgroup.events", "populated 1\nfrozen "+events+"\n")
	write(dir+"/cgroup.procs", pids)
	return fakeCgroup(dir)
}

func (c fakeCgroup) is(frozen string) error {
	if got := string(must(os.ReadFile(string(c) + "/cgroup.freeze"))); got != frozen+"\n" {
		return fmt.Errorf("%s has %q, want %s", c, got, frozen)
	}
	return nil
}

func TestPodsAreFrozenByTheirCgroups(t *testing.T) {
	n := newNode(t)
	// The first is frozen by its pod's cgroup, and takes a while. The second has none, and the third is frozen.
	n.declarePod("a", "/kubepods/burstable/poduid-a/one", "data")
	n.declarePod("b", "/k8s.io/two", "data")
	n.declarePod("c", "/kubepods/poduid-c/three", "data")
	n.declarePod("ended", "/kubepods/poduid-ended/four", "data")
	n.declarePod("bystander", "/kubepods/poduid-bystander/five", "other")
	a := n.cgroup("kubepods/burstable/poduid-a", "0", "0", "")
	n.cgroup("kubepods/burstable/poduid-a/one/inner", "0", "1", "11\n12\n")
	b, runtime := n.cgroup("k8s.io/two", "0", "1", "21\n"), n.cgroup("k8s.io", "0", "0", "")
	c := n.cgroup("kubepods/poduid-c", "1", "1", "31\n")
	bystander := n.cgroup("kubepods/poduid-bystander", "0", "0", "51\n")

	_, err := n.pause(t.Context(), 200*time.Millisecond)
	fails(t, err, "has reached its limit")
	check(a.is("0"))
	check(b.is("0"))

	n.cgroup("kubepods/burstable/poduid-a", "0", "1", "")
	paused := must(n.pause(t.Context(), time.Hour))
	if slices.Sort(paused.pids); !slices.Equal(paused.pids, []int{11, 12, 21, 31}) {
		t.Errorf("it has paused %v", paused.pids)
	}
	for cgroup, want := range map[fakeCgroup]string{a: "1", b: "1", c: "1", runtime: "0", bystander: "0"} {
		check(cgroup.is(want))
	}
	n.declarePod("a", "/kubepods/burstable/poduid-a/restarted", "data") // It is frozen with its pod.
	check(os.RemoveAll(string(b)))
	check(paused.resume())
	check(a.is("0"))
	check(c.is("1"))

	paused = must(n.pause(t.Context(), time.Hour))
	check(setFrozen(string(a), false))
	fails(t, paused.resume(), "the pod shop/a ran")

	paused = must(n.pause(t.Context(), time.Hour))
	n.declarePod("latecomer", "/kubepods/poduid-latecomer/six", "data")
	graphtest.Eventually(t, patience, func() error { return a.is("0") })
	fails(t, paused.resume(), "the pod shop/latecomer ran")

	n.declarePod("odd", "kubepods.slice:cri-containerd:seven", "data")
	_, err = n.pause(t.Context(), time.Hour)
	fails(t, err, "the pod shop/odd cannot be paused")
	check(a.is("0"))
}

func TestWhatCannotBeResumedIsTriedAgain(t *testing.T) {
	n := newNode(t)
	n.declarePod("a", "/kubepods/poduid-a/one", "data")
	n.declarePod("b", "/kubepods/poduid-b/two", "data")
	a, b := n.cgroup("kubepods/poduid-a", "0", "1", ""), n.cgroup("kubepods/poduid-b", "0", "1", "")
	paused, file := must(n.pause(t.Context(), time.Hour)), string(a)+"/cgroup.freeze"
	check(os.Symlink(n.root, file+".new")) // A directory cannot be written.
	check(os.Rename(file+".new", file))
	fails(t, paused.resume(), "resume the pods")
	check(b.is("0"))
	check(os.Remove(file))
	write(file, "1\n")
	check((&ledger{path: n.ledger.path}).sweep())
	check(a.is("0"))
}

func TestVolumesAreGroupedThroughThePodsThatShareThem(t *testing.T) {
	byPod := map[string][]string{"p": {"a", "b"}, "q": {"c", "b", "opted-out"}, "r": {"opted-out", "d"}}
	for _, test := range []struct{ volumes, want []string }{
		{[]string{"c", "d", "b", "a"}, []string{"a", "b", "c"}},
		{[]string{"d", "a", "b", "c"}, []string{"d"}},
		{[]string{"idle", "a"}, []string{"idle"}},
	} {
		if got := groupOf(test.volumes, byPod); !slices.Equal(got, test.want) {
			t.Errorf("%q: the group is %q", test.volumes, got)
		}
	}
}

func TestTheShortestPauseThatAClaimSetsCounts(t *testing.T) {
	for want, group := range map[time.Duration][]capturelink.Volume{
		80 * time.Second: {{}},
		5 * time.Minute:  {{}, {MaxPause: 5 * time.Minute}},
		time.Second:      {{MaxPause: time.Minute}, {MaxPause: time.Second}},
		time.Hour:        {{MaxPause: 100 * time.Hour}},
	} {
		if got := pauseLimit(group, 4); got != want {
			t.Errorf("%+v: the limit is %s", group, got)
		}
	}
}
