package upgrade

import (
	"os"
	"strings"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/provision"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/image/imagetest"
)

const (
	shared    = "kernelArguments: [nosmt]\n"
	ofWorker  = "---\napiVersion: keelson/v1\nkind: Node\nname: w\nmoduleParameters: {kvm: {a: '1'}}\n"
	workerHas = "nosmt kvm.a=1"
)

func wantArguments(t *testing.T, n *node, want string) {
	t.Helper()
	if got := strings.Join(n.Current().GetSlots().GetRunning().GetKernelArguments(), " "); got != want {
		t.Errorf("%s has the arguments %q, and not %q", n.Name, got, want)
	}
}

// twoNodes returns a cluster whose controller has these settings.
func twoNodes(t *testing.T, settings string) (c *nodetest.Cluster, a, w *node, path string, o Options) {
	c, path, o = newCluster(t)
	a, w = newNode(nodetest.Controller("a")), newNode(nodetest.Worker("w"))
	a.settings = settings
	c.Add(a, w)
	return c, a, w, path, o
}

func TestAnUpgradeSignsEachNodesOwnKernelArguments(t *testing.T) {
	c, a, w, path, o := twoNodes(t, shared+ofWorker)
	nodetest.Must(t, Run(t.Context(), c.Conn(), path, o))
	wantArguments(t, a, "nosmt")
	wantArguments(t, w, workerHas)
}

func TestAChangeOfArgumentsIsTriedAndRolledBackOnlyWhereTheyDiffer(t *testing.T) {
	c, a, w, path, o := twoNodes(t, shared)
	nodetest.Must(t, Run(t.Context(), c.Conn(), path, o))
	a.settings += ofWorker
	for range 2 {
		nodetest.Must(t, Run(t.Context(), c.Conn(), path, o))
	}
	wantArguments(t, w, workerHas)
	nodetest.Must(t, Rollback(t.Context(), c.Conn(), o))
	wantArguments(t, w, "nosmt")
	c.WantEvents(
		"a: backup", "a: update", "a: drain", "a: try tiny", "w: update", "w: drain", "w: try tiny",
		"w: update", "w: drain", "w: try tiny",
		"w: drain", "w: try tiny",
	)
}

func TestAnAdminWithoutTheKeyNeedsAFileWithTheNodesArguments(t *testing.T) {
	c, _, w, path, o := twoNodes(t, shared+ofWorker)
	onlyW := c.Conn()
	onlyW.Node = "w"
	arguments, err := provision.ArgumentsToSign(t.Context(), onlyW, "", "")
	nodetest.Must(t, err)
	nodetest.Must(t, keys.Sign(t.Context(), c.Home, ui.UI{}, path, path, arguments))
	nodetest.Must(t, keys.Sign(t.Context(), c.Home, ui.UI{}, path, path, nil)) // this keeps them
	nodetest.Must(t, os.Remove(c.Home.Path("keys/image.pem")))
	nodetest.WantError(t, Run(t.Context(), c.Conn(), path, o), `keelson sign FILE --node a`)
	c.WantEvents()
	nodetest.Must(t, Run(t.Context(), onlyW, path, o))
	wantArguments(t, w, workerHas)
}

func TestASignedFileIsSignedAnewOnlyIfTheHomesKeyHadSignedIt(t *testing.T) {
	c, a, _, path, o := twoNodes(t, shared)
	stranger := state.Home(t.TempDir())
	nodetest.Must(t, stranger.SetImageKey(imagetest.Key(t)))
	nodetest.Must(t, keys.Sign(t.Context(), stranger, ui.UI{}, path, path, nil))
	nodetest.WantError(t, Run(t.Context(), c.Conn(), path, o), "this home's image key has not signed it")
	c.WantEvents()
	nodetest.Must(t, keys.Sign(t.Context(), c.Home, ui.UI{}, path, path, nil))
	nodetest.Must(t, Run(t.Context(), c.Conn(), path, o))
	wantArguments(t, a, "nosmt")
}

func TestAStoredArgumentThatWouldReplaceInitIsNotSigned(t *testing.T) {
	c, _, _, path, o := twoNodes(t, "kernelArguments: [rdinit=/x]\n")
	o.Force = true
	nodetest.WantError(t, Run(t.Context(), c.Conn(), path, o), "rdinit=/x is refused")
	c.WantEvents()
}

func TestWithoutTheConfigurationAForcedUpgradeKeepsANodesArguments(t *testing.T) {
	c, a, w, path, o := twoNodes(t, "")
	a.noConfig = true
	w.Edit(func(s *nodev1.StatusResponse) { s.Slots.Running.KernelArguments = []string{"nosmt"} })
	nodetest.WantError(t, Run(t.Context(), c.Conn(), path, o), "--force keeps those")
	o.Force = true
	nodetest.Must(t, Run(t.Context(), c.Conn(), path, o))
	wantArguments(t, w, "nosmt")
}

func TestArgumentsThatTheFirmwareNeverTriedDoNotCountAsKept(t *testing.T) {
	old, next := &nodev1.Slot{Root: "r"}, &nodev1.Slot{Root: "r", KernelArguments: []string{"nosmt"}}
	before := &nodev1.StatusResponse{BootId: "1", Slots: &nodev1.Slots{Running: old, Idle: next}}
	for running, want := range map[*nodev1.Slot]phase{old: wentBack, next: kept} {
		now := &nodev1.StatusResponse{BootId: "2", Slots: &nodev1.Slots{Running: running}}
		if got := phaseOf(before, now); got != want {
			t.Errorf("with %v the phase is %d", running, got)
		}
	}
}

func TestRollingBackHalfAnUpgradeLeavesAnEarlierChangeOfArguments(t *testing.T) {
	nodes := nodesOf("c=37.1b<37.1a w=37.1a<37.1a")
	nodes[1].Status.Slots.Running.KernelArguments = []string{"nosmt"}
	if got := outcome(dueForRollback(nodes, "")); got != "[c]" {
		t.Errorf("due are %s", got)
	}
}
