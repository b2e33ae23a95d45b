package namespaces

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestLongPodsFollowTheRolesOfNodes(t *testing.T) {
	const (
		threeVoters = "controller-1 controller-2 worker-1"
		podsNodes   = `{range .items[*]}{.spec.nodeName}:{.status.phase} {end}`
	)
	c := rig.New(t, localcluster.Namespaces)
	c.Run(t, c.Up("--workers", "1")...)
	c.Kubectl(t, "cordon", rig.Node)
	c.Kubectl(t, "create", "deployment", "idle", "--image="+layout.PauseImage)
	c.AwaitJSONPath(t, rig.Worker+":Running", podsNodes, "pods")
	c.Kubectl(t, "uncordon", rig.Node)
	pods := func(t *testing.T) string {
		return c.Kubectl(t, "get", "pods", "--selector=app=idle", "-o", "jsonpath={..metadata.name} {..containerID}")
	}
	first := pods(t)

	clitest.InTurn(t, []clitest.Step{
		{Name: "OneIsPromotedAndOneJoins", Run: func(t *testing.T) {
			c.Run(t, "nodes", "roles", rig.Worker, "controller", "worker")
			c.Run(t, c.Up("--controllers", "2")...)
			rig.Equal(t, "the voters", c.Voters(t), threeVoters)
			c.AwaitJSONPath(t, threeVoters, "{.items[*].metadata.name}", "nodes",
				"--selector=node-role.kubernetes.io/control-plane,node-role.kubernetes.io/worker")
		}},
		{Name: "ADeadControllersHeirGetsANewNode", Run: func(t *testing.T) {
			uid := func() string { return c.Kubectl(t, "get", "node/controller-2", "-o", "jsonpath={.metadata.uid}") }
			before := uid()
			c.Run(t, "vm", "delete", "controller-2", "--yes")
			c.AwaitMember(t, "controller-2", "disconnected")
			c.Refuses(t, "etcd would lose its quorum", "--node", rig.Worker, "reboot")
			c.Run(t, "nodes", "remove", "controller-2", "--yes")
			c.Run(t, c.Up("--controllers", "2")...)
			rig.Equal(t, "the voters", c.Voters(t), threeVoters)
			if uid() == before {
				t.Error("the new machine has the old one's Node")
			}
		}},
		// From here on, the node that is called worker-1 is the controller.
		{Name: "BackToOne", Run: func(t *testing.T) {
			c.Run(t, "nodes", "remove", "controller-2", "--yes")
			c.Run(t, "vm", "delete", "controller-2", "--yes")
			c.Run(t, "nodes", "roles", rig.Node, "worker")
			rig.Equal(t, "the voters", c.Voters(t), rig.Worker)
			rig.Equal(t, "the pod from the start", pods(t), first)
		}},
		{Name: "AControllerAloneRunsNoPods", Run: func(t *testing.T) {
			c.Run(t, "nodes", "roles", rig.Worker, "controller", "--yes")
			c.AwaitJSONPath(t, rig.Node+":Running", podsNodes, "pods")

			// Its apiserver reaches a Service's pod on the other node, as it does an aggregated API.
			c.Run(t, "--node", rig.Node, "images", "import", rig.Archive(t, rig.Agnhost(t), rig.Registry+"/agnhost:1"))
			c.CheckWebhook(t)
			rig.Equal(t, "the pods on the controller",
				c.Kubectl(t, "get", "pods", "--field-selector=spec.nodeName="+rig.Worker, "-o", "name"), "")
		}},
		{Name: "RebootsDrainAndRoll", Run: func(t *testing.T) {
			before := strings.Fields(pods(t))[0]
			c.Run(t, "reboot", "--all")
			c.Refuses(t, "not found", "kubectl", "get", "pod", before)
			c.AwaitJSONPath(t, rig.Node+":Running", podsNodes, "pods", "--selector=app=idle")
			c.AwaitJSONPath(t, "", "{..unschedulable}", "nodes")
		}},
	})
}
