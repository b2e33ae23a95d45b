package namespaces

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// An addonHost is a cluster of one node, on which pods do what add-ons do.
type addonHost struct {
	rig.Cluster
	agentWrote string
}

func TestLongTheHostThatPodsExpect(t *testing.T) {
	t.Parallel()
	n := &addonHost{Cluster: rig.New(t, localcluster.Namespaces, "podNetwork: routed")}
	n.Run(t, n.Up()...)
	n.AllowPrivileges(t)
	n.ImportBusybox(t)
	t.Run("ProjectsFindWhatTheyMountAndCall", n.CheckWhatProjectsExpect)
	t.Run("AnnotationsLimitAPodsBandwidth", n.annotationsLimitAPodsBandwidth)
	t.Run("AFileThatSortsFirstTakesOver", n.aFileThatSortsFirstTakesOver)
	clitest.InTurn(t, []clitest.Step{
		{Name: "APodGetsHostPaths", Run: func(t *testing.T) { n.agentWrote = n.StartHostPathsAgent(t) }},
		{Name: "APluginIsChained", Run: n.aPluginIsChained},
		{Name: "BothOutlastAReboot", Run: n.bothOutlastAReboot},
		{Name: "ThePluginIsRemoved", Run: n.thePluginIsRemoved},
	})
}

func (n *addonHost) annotationsLimitAPodsBandwidth(t *testing.T) {
	n.Apply(t, `apiVersion: v1
kind: Pod
metadata:
  name: limited
  annotations: {kubernetes.io/ingress-bandwidth: 8M, kubernetes.io/egress-bandwidth: 4M}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: main, image: "`+rig.BusyboxImage+`", command: [sleep, "9999"]}]`)
	n.AwaitShell(t, "limited", "nc kubernetes.default 443 </dev/null && echo open", "open")
	if rates := n.limits(t); !slices.Equal(rates, []uint64{4e6, 8e6}) {
		t.Errorf("the node limits links to %v bits a second", rates)
	}
	n.Kubectl(t, "delete", "pod", "limited")
	rig.Equal(t, "the limits that are left", len(n.limits(t)), 0)
}

// limits returns the rates of the node's token buckets, in bits a second.
func (n *addonHost) limits(t *testing.T) (rates []uint64) {
	if err := n.Inside(t, rig.Node).Network().Do(func() error {
		all, err := netlink.QdiscList(nil)
		for _, qdisc := range all {
			if bucket, ok := qdisc.(*netlink.Tbf); ok {
				rates = append(rates, 8*bucket.Rate)
			}
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	slices.Sort(rates)
	return rates
}

const (
	cniDir      = "/host" + layout.CNIConfig
	ownCNIFile  = cniDir + "/10-keelson.conflist"
	meshProgram = "/host" + layout.AllCNIPlugins + "/mesh"
)

// writeChain writes a file with the node's own plugins and more. It moves the file into place, as installers do.
func (n *addonHost) writeChain(t *testing.T, file string, more ...json.RawMessage) {
	var chain struct {
		CNIVersion string            `json:"cniVersion"`
		Name       string            `json:"name"`
		Plugins    []json.RawMessage `json:"plugins"`
	}
	if err := json.Unmarshal([]byte(n.OnNode(t, rig.Node, "cat "+ownCNIFile)), &chain); err != nil {
		t.Fatal(err)
	}
	isMesh := func(plugin json.RawMessage) bool { return strings.Contains(string(plugin), `"mesh"`) }
	chain.Plugins = append(slices.DeleteFunc(chain.Plugins, isMesh), more...)
	text := must[[]byte](t)(json.Marshal(chain))
	n.OnNode(t, rig.Node, "echo '"+string(text)+"' >"+cniDir+"/new && mv "+cniDir+"/new "+file)
}

// expectMTU runs a pod, which shows by its MTU which plugins have set up its network.
func (n *addonHost) expectMTU(t *testing.T, want string) {
	t.Helper()
	n.RunPod(t, rig.Pod{Name: "probe"})
	rig.Equal(t, "a new pod's MTU", n.Shell(t, "probe", "cat /sys/class/net/eth0/mtu"), want)
	n.AwaitShell(t, "probe", "nc kubernetes.default 443 </dev/null && echo open", "open")
	n.Kubectl(t, "delete", "pod", "probe")
}

// aFileThatSortsFirstTakesOver does as Multus does.
func (n *addonHost) aFileThatSortsFirstTakesOver(t *testing.T) {
	const first = cniDir + "/00-first.conflist"
	n.writeChain(t, first, json.RawMessage(`{"type": "tuning", "mtu": 1400}`))
	n.expectMTU(t, "1400")
	n.OnNode(t, rig.Node, "rm "+first)
	n.expectMTU(t, "1500")
}

// aPluginIsChained does as Istio does: it installs a program, and adds it to the file that it finds.
func (n *addonHost) aPluginIsChained(t *testing.T) {
	n.OnNode(t, rig.Node, "cp /host"+layout.CNIPlugins+"/tuning "+meshProgram)
	n.writeChain(t, ownCNIFile, json.RawMessage(`{"type": "mesh", "mtu": 1300}`))
	n.expectMTU(t, "1300")
}

func (n *addonHost) bothOutlastAReboot(t *testing.T) {
	n.Run(t, "reboot")
	n.CheckHostPathsAgentKept(t, n.agentWrote)
	n.AwaitInAgent(t, "cat /sys/class/net/eth0/mtu", "1300")
}

func (n *addonHost) thePluginIsRemoved(t *testing.T) {
	n.writeChain(t, ownCNIFile)
	n.OnNode(t, rig.Node, "rm "+meshProgram)
	n.expectMTU(t, "1500")
	n.Kubectl(t, "delete", "pod", "--namespace=host-paths", "agent", "--grace-period=1")
}
