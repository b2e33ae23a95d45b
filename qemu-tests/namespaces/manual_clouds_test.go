package namespaces

import (
	"os"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/qemu-tests/manual"
)

// Each machine gets the page's user data as its seed, since a node in namespaces is on no platform.
func TestLongTheManualsCloudsPageWorks(t *testing.T) {
	t.Parallel()
	if !manual.Inside(t) {
		return
	}
	c, r := emptyCluster(t), manual.Open(t, manual.Cloud).On("clouds.md")
	r.CLI = c.CLI
	manual.Bridge(t, c.Network.Dial, 10)
	start := func(userData string) { c.machine(t, string(must[[]byte](t)(os.ReadFile(r.Path(userData))))).On(t) }

	r.Save(t, "cluster.yaml", r.YAML(t)+"\nkubernetes: {podNetwork: routed}\n") // the host may lack WireGuard
	r.Type(t, "init")
	r.Type(t, "> first.txt")
	for _, platform := range config.Platforms() {
		clitest.Mentions(t, r.Type(t, "--platform "+string(platform)), "of 13 GiB")
		r.Shell(t, "rm keelson.*")
	}
	start("first.txt")
	r.Type(t, "adopt")
	r.Type(t, "> pool.txt")
	start("pool.txt")
	start("pool.txt")
	c.AwaitAllReady(t, 3)
	clitest.Mentions(t, r.Type(t, "nodes list"), "192.0.2.11", "192.0.2.12")
	clitest.Mentions(t, r.Type(t, "get nodes"), "control-plane")
	r.Type(t, "--roles controller")
}
