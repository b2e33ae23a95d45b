package namespaces

import (
	"net/netip"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

func TestLongAPodServesWhileItsControllerIsRestored(t *testing.T) {
	c, file := rig.New(t, localcluster.Namespaces), filepath.Join(t.TempDir(), "cluster.backup")
	c.Run(t, c.Up("--workers", "1")...)
	c.ImportBusybox(t, "--node", rig.Worker)
	c.KeepSecret(t)
	pod := startLastingPod(t, c, rig.Worker)
	c.Run(t, "backup", file)

	// With no controller at all, the pod, its Service and DNS go on.
	stop := rig.Throughout(t, "the Service, by name", pod.byName)
	spare := localcluster.Plan{Name: "spare", Image: rig.Out(builder.DiskFile)}
	if err := c.Local(t).Add(t.Context(), spare); err != nil {
		t.Fatal(err)
	}
	c.Run(t, "vm", "delete", rig.Node, "--yes")
	c.Run(t, "vm", "start", "spare")
	c.Await(t, "network is running", "vm", "console", "spare")
	c.Await(t, "keelson adopt ADDRESS", "vm", "console", "spare")
	code := regexp.MustCompile(`keelson adopt ADDRESS (\S+)`).FindStringSubmatch(c.Run(t, "vm", "console", "spare"))[1]
	c.Run(t, "restore", file, c.Named(t, "spare").NodeAPI.String(), code, "--name", "spare", "--yes")
	c.Run(t, "nodes", "remove", rig.Node, "--yes")
	c.Run(t, "up")
	stop()

	c.HasSecret(t)
	c.ImportBusybox(t, "--node", "spare")
	pod.checkCalledFrom(t, "spare")
	c.Kubectl(t, "delete", "pod", "lasting", "--now") // which takes the old kubelet's watch
}

func TestLongADeletedLocalClusterIsRestored(t *testing.T) {
	podRange := netip.MustParsePrefix("10.99.0.0/16")
	c := rig.New(t, localcluster.Namespaces, "podCIDRs: ["+podRange.String()+"]")
	file := filepath.Join(t.TempDir(), "cluster.backup")
	c.Run(t, c.Up()...)
	c.Kubectl(t, "create", "deployment", "idle", "--image="+layout.PauseImage)
	c.Run(t, "backup", file)
	c.Run(t, "down", "--delete", "--yes")

	// The new machine's driver comes from the environment, or from the flag.
	env := c.CLI
	env.Program = "env"
	restore := []string{"KEELSON_DRIVER=" + string(localcluster.Namespaces), c.Program, "restore", file}
	env.Refuses(t, "isolates the local cluster", restore...)
	c.Run(t, "restore", file, "--driver", "namespaces", "--yes")
	rig.Equal(t, "the driver", c.Local(t).Driver, localcluster.Namespaces)

	c.Kubectl(t, "scale", "deployment", "idle", "--replicas=2")
	c.AwaitJSONPath(t, "2", "{.status.readyReplicas}", "deployment", "idle")
	addresses := strings.Fields(c.Kubectl(t, "get", "pods", "-o", "jsonpath={.items[*].status.podIP}"))
	rig.Equal(t, "the pods with an address", len(addresses), 2)
	for _, address := range addresses {
		if !podRange.Contains(netip.MustParseAddr(address)) {
			t.Errorf("%s is not in the backup's range", address)
		}
	}
}
