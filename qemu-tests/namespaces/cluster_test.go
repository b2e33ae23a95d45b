package namespaces

import (
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const virtualIP = "192.0.2.200"

// cluster is several nodes in one rack.
type cluster struct {
	rig.Rack
	nodes map[string]node
}

func emptyCluster(t testing.TB) *cluster {
	t.Helper()
	return &cluster{Rack: rig.NewEmptyRack(t, localcluster.Namespaces), nodes: map[string]node{}}
}

// newCluster returns a ready cluster of one, whose node is "a".
func newCluster(t testing.TB) *cluster {
	t.Helper()
	c := emptyCluster(t)
	c.adopt(t, "a", "--config", "testdata/cluster.yaml")
	return c
}

// machine returns one that is off, and has stored nothing. The seed may be "".
func (c *cluster) machine(t testing.TB, seed string) node {
	t.Helper()
	return installIn(t, c.Rack, seed)
}

// blank starts a machine that has no seed, and returns the code on its console.
func (c *cluster) blank(t testing.TB) (node, string) {
	t.Helper()
	n := c.machine(t, "")
	n.On(t)
	return n, n.AwaitCode(t)
}

func (c *cluster) adopt(t testing.TB, name string, flags ...string) {
	t.Helper()
	n, code := c.blank(t)
	c.Run(t, append([]string{"adopt", n.api, code, "--name", name}, flags...)...)
	c.nodes[name] = n
	c.introduce(t, name)
}

// seed starts a machine that joins by itself. The CLI does not know where it is.
func (c *cluster) seed(t testing.TB, name, roles string) {
	t.Helper()
	c.nodes[name] = c.machine(t, c.Run(t, "tokens", "create", "--roles", roles, "--name", name))
	c.nodes[name].On(t)
}

// introduce tells the CLI the nodes' forwarded ports.
func (c *cluster) introduce(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		c.Introduce(t, name, c.nodes[name].Server)
	}
}

// grown returns a ready cluster of the controllers a, b and c, and the worker w. The three join at once.
func grown(t testing.TB) *cluster {
	t.Helper()
	return newCluster(t).grow(t)
}

func (c *cluster) grow(t testing.TB) *cluster {
	t.Helper()
	c.seed(t, "b", "controller,worker")
	c.seed(t, "c", "controller")
	c.seed(t, "w", "worker")
	c.AwaitAllReady(t, 4)
	c.introduce(t, "b", "c")
	c.expectVoters(t, "a b c")
	return c
}

func (c *cluster) expectVoters(t testing.TB, want string) {
	t.Helper()
	if got := c.Voters(t); got != want {
		t.Fatalf("etcd's voters are %q, and should be %q", got, want)
	}
}

// cutAll pulls every node's plug.
func (c *cluster) cutAll(t testing.TB) {
	t.Helper()
	for _, n := range c.nodes {
		n.Off(t)
	}
}

// partition cuts the links between the given nodes and all others. With none it fixes them.
func (c *cluster) partition(t testing.TB, side ...node) {
	t.Helper()
	var machines []*localcluster.Machine
	for _, n := range side {
		machines = append(machines, n.Machine)
	}
	if err := c.Network.Partition(machines...); err != nil {
		t.Fatal(err)
	}
}

// move has DHCP give a node another address.
func (c *cluster) move(t testing.TB, n node, to lan.Host) {
	t.Helper()
	if err := c.Network.Move(n.Machine, to); err != nil {
		t.Fatal(err)
	}
}
