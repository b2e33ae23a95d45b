//go:build qemu

package qemutests

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// hostBeforeReboot checks what pods expect of a node, where that needs the image's kernel.
func (n *node) hostBeforeReboot(t *testing.T) {
	t.Run("ProjectsFindWhatTheyMountAndCall", n.CheckWhatProjectsExpect)
	t.Run("AppArmorConfinesThoseThatAsk", n.appArmorConfinesThoseThatAsk)
	t.Run("APodGetsHostPaths", func(t *testing.T) { n.agentWrote = n.StartHostPathsAgent(t) })
}

func (n *node) hostAfterReboot(t *testing.T) {
	n.CheckHostPathsAgentKept(t, n.agentWrote)
	n.AwaitInAgent(t, "cat /proc/1/attr/current", "cri-containerd.apparmor.d (enforce)")
	n.Kubectl(t, "delete", "pod", "--namespace=host-paths", "agent", "--grace-period=1")
}

// appArmorConfinesThoseThatAsk also shows that the kernel can limit bandwidth, since the pod starts.
func (n *node) appArmorConfinesThoseThatAsk(t *testing.T) {
	n.ApplyTestdata(t, "apparmor.yaml")
	n.AwaitPods(t, "mounters")
	const script = "cat /proc/self/attr/current; mkdir /new; mount -t tmpfs new /new; grep /new /proc/mounts | wc -l"
	for container, want := range map[string]string{
		"asks":  "cri-containerd.apparmor.d (enforce)\n0",
		"plain": "unconfined\n1",
	} {
		got := n.Kubectl(t, "exec", "mounters", "--container", container, "--", "sh", "-c", script)
		rig.Equal(t, "the profile and the new mounts of "+container, strings.TrimSpace(got), want)
	}
	// Its containers end only if they get runc's SIGTERM, since their grace period is longer than any patience.
	n.Kubectl(t, "delete", "pod", "mounters")
}
