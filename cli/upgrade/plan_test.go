package upgrade

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/power"
	"github.com/keelson-os/keelson/cli/state"
)

// slotOf reads a version such as "37.1b": Kubernetes' minor version, the stored formats, and a letter.
func slotOf(version string) *nodev1.Slot {
	s := &nodev1.Slot{Version: version, Root: version, KubernetesVersion: "v1." + version}
	_, _ = fmt.Sscanf(version, "%d.%d", new(int), &s.Stored) // an empty slot has none
	return s
}

func targetOf(version string) target {
	return target{Release: releaseOf(slotOf(version)), root: version}
}

// nodesOf reads NAME=RUNNING, NAME=RUNNING<PREVIOUS, or a bare NAME for a node that does not answer.
// The name's initial says worker, controller or leader.
func nodesOf(text string) []conn.Answer {
	var nodes []conn.Answer
	for field := range strings.FieldsSeq(text) {
		name, versions, answers := strings.Cut(field, "=")
		n := conn.Answer{Node: state.Node{Name: name}}
		if answers {
			n.Status = statusOf(name, versions)
		}
		nodes = append(nodes, n)
	}
	power.SortForRestart(nodes)
	return nodes
}

func statusOf(name, versions string) *nodev1.StatusResponse {
	running, previous, ranBefore := strings.Cut(versions, "<")
	s := &nodev1.StatusResponse{
		Version: running,
		Slots:   &nodev1.Slots{Running: slotOf(running), Idle: slotOf(previous), IdleRanBefore: ranBefore},
	}
	if name[0] != 'w' {
		s.Roles = []string{config.Controller}
	}
	if name[0] == 'l' {
		s.Etcd = "leader"
	}
	return s
}

// outcome returns the names of the nodes that are due, or else the error.
func outcome(due []conn.Answer, err error) string {
	if err != nil {
		return err.Error()
	}
	var names []string
	for _, n := range due {
		names = append(names, n.Node.Name)
	}
	return fmt.Sprint(names)
}

func TestWhichNodesAreUpdatedAndInWhatOrder(t *testing.T) {
	for _, c := range []struct{ nodes, to, only, want string }{
		{"w=37.1a l=37.1a c=37.1a", "38.1a", "", "[c l w]"},
		{"w=37.1a l=37.1a c=38.1a", "38.1a", "", "[l w]"},
		{"w=38.1a l=38.1a", "38.1a", "", "[]"},
		{"w=37.1a l=37.1a", "37.1b", "W", "[w]"},
		{"w=37.1a l=37.1a", "38.1a", "w", "l runs Kubernetes v1.37.1a, and must be updated first"},
		{"w=36.1a l=37.1a", "38.1a", "l", "w runs Kubernetes v1.36.1a, and must be updated first"},
		{"w l=37.1a", "38.1a", "", "w is unreachable"},
		{"w l=37.1a", "38.1a", "l", "[l]"},
		{"l=37.1a", "39.1a", "", "go through 1.38 first"},
		{"l=37.1a", "36.1a", "", "cannot be trusted to open"},
		{"l=37.1a", "37.0a", "", "37.0a cannot open what 37.1a has stored"},
	} {
		if got := outcome(dueForUpdate(nodesOf(c.nodes), targetOf(c.to), c.only)); !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestWhichNodesGoBackAndInWhatOrder(t *testing.T) {
	for nodes, want := range map[string]string{
		"w=37.1b<37.1a l=37.1b<37.1a":         "[w l]",
		"c=37.1c<37.1b l=37.1b<37.1a w=37.1b": "[c]",
		"l=37.1a":                             "no node has an earlier version",
		"l=37.2b<37.1a":                       "37.1a cannot open what 37.2b has stored",
		"l=38.1a<37.1a":                       "cannot be trusted to open",
	} {
		if got := outcome(dueForRollback(nodesOf(nodes), "")); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", nodes, got)
		}
	}
}

func TestARollbackNamesTheNodesWhoseSettingsStandInItsWay(t *testing.T) {
	nodes := nodesOf("c=37.1b<37.1a w=37.1b<37.1a")
	if err := checkSettings(nodes); err != nil {
		t.Error(err)
	}
	nodes[1].Status.Slots.IdleObstacle = "it has a bridge"
	if err := checkSettings(nodes); err == nil || err.Error() != "w: it has a bridge" {
		t.Errorf("got %v", err)
	}
}

// An operator may name any node and any version, and interrupt each run after any node.
func TestNoSeriesOfInterruptedUpgradesBreaksTheVersionSkew(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		minors := map[string]int{"c": 30, "l": 30, "w1": 30, "w2": 30}
		for range 30 {
			all := nodesOf(fmt.Sprintf("w1=%d.1a l=%d.1a w2=%d.1a c=%d.1a",
				minors["w1"], minors["l"], minors["w2"], minors["c"]))
			to := minors["l"] + rapid.IntRange(-1, 2).Draw(t, "step")
			only := rapid.SampledFrom([]string{"", "c", "l", "w1", "w2"}).Draw(t, "only")
			due, _ := dueForUpdate(all, targetOf(fmt.Sprintf("%d.1a", to)), only) // a refused one has none
			for _, n := range due[:rapid.IntRange(0, len(due)).Draw(t, "done")] {
				minors[n.Node.Name] = to
			}
			oldestController, newestController := min(minors["c"], minors["l"]), max(minors["c"], minors["l"])
			oldestWorker, newestWorker := min(minors["w1"], minors["w2"]), max(minors["w1"], minors["w2"])
			if newestWorker > oldestController || newestController-oldestWorker > 1 {
				t.Fatalf("the minor versions are %v", minors)
			}
		}
	})
}

func TestATrialIsJudgedOnlyInTheNextBoot(t *testing.T) {
	before := &nodev1.StatusResponse{BootId: "1", Slots: &nodev1.Slots{Running: slotOf("old"), Idle: slotOf("new")}}
	nextBoot := func(slots *nodev1.Slots) *nodev1.StatusResponse {
		return &nodev1.StatusResponse{BootId: "2", Slots: slots}
	}
	for name, c := range map[string]struct {
		now  *nodev1.StatusResponse
		want phase
	}{
		"silent":            {nil, restarting},
		"still stopping":    {before, restarting},
		"slots not read":    {nextBoot(nil), restarting},
		"on trial":          {nextBoot(&nodev1.Slots{Running: slotOf("new"), OnTrial: true}), onTrial},
		"kept":              {nextBoot(&nodev1.Slots{Running: slotOf("new")}), kept},
		"never tried":       {nextBoot(&nodev1.Slots{Running: slotOf("old")}), wentBack},
		"same root, failed": {nextBoot(&nodev1.Slots{Running: slotOf("new"), Failure: "no"}), wentBack},
	} {
		if got := phaseOf(before, c.now); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
