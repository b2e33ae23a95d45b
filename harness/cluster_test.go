package harness_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/harness"
	"github.com/keelson-os/keelson/harness/inside"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster/lan"
)

const virtualIP = "192.0.2.200"

// cluster is several nodes on one network.
type cluster struct {
	clitest.CLI
	// t owns the nodes, which outlive subtests.
	t       testing.TB
	network *lan.LAN
	nodes   map[string]node
	made    lan.Host
}

// newCluster returns a ready cluster of one, whose node is "a".
func newCluster(t testing.TB) *cluster {
	t.Helper()
	return newClusterOn(t, lan.Config{})
}

func newClusterOn(t testing.TB, config lan.Config) *cluster {
	t.Helper()
	network, err := lan.New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{CLI: newCLI(t), t: t, network: network, nodes: map[string]node{}}
	c.adopt(t, "a", "--config", "testdata/cluster.yaml")
	return c
}

// machine returns one that is off, with an empty disk but for the seed, if there is one.
func (c *cluster) machine(seed string) node {
	c.made++
	n := node{Node: harness.New(c.t, programs.Files(), c.network, 9+c.made), CLI: c.CLI}
	if n.api = n.Expose(client.Port); seed != "" {
		c.plant(n, seed)
	}
	return n
}

func (c *cluster) plant(n node, seed string) {
	if err := os.WriteFile(filepath.Join(n.Root, inside.SeedFile), []byte(seed), 0o600); err != nil {
		c.t.Fatal(err)
	}
}

// blank starts a machine that has no seed, and returns the code on its console.
func (c *cluster) blank(t testing.TB) (node, string) {
	t.Helper()
	n := c.machine("")
	n.Start()
	n.awaitConsole(t, "network is running")
	return n, n.awaitConsole(t, `keelson adopt ADDRESS (\S+)\n`)[1]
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
	c.nodes[name] = c.machine(c.Run(t, "tokens", "create", "--roles", roles, "--name", name))
	c.nodes[name].Start()
}

// introduce tells the CLI a node's forwarded ports.
func (c *cluster) introduce(t testing.TB, names ...string) {
	t.Helper()
	var errs []error
	for _, name := range names {
		errs = append(errs, home.Home(c.Home).Edit(func(known *home.Cluster) {
			n := known.Node(name)
			n.NodeAPI, n.Kubernetes = c.nodes[name].api, c.nodes[name].Expose(layout.APIServerPort)
			known.Put(n)
		}))
	}
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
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

func (c *cluster) register(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		c.With(strings.ReplaceAll(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "NAME"}}`, "NAME", name)).Run(t, "kubectl", "create", "--validate=false", "-f", "-")
	}
}
