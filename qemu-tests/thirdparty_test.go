//go:build qemu

package qemutests

import (
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/programs"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// Both have scenarios in namespaces. This shows what those cannot: that the image's kernel loads the modules that
// flannel needs, and that metrics-server gets pods' figures from their cgroups.
func TestFlannelAndMetricsServerOnTheImagesKernel(t *testing.T) {
	flannel, metricsServer := programs.Flannel(t), programs.MetricsServer(t)
	c := rig.New(t, localcluster.QEMU, "podNetwork: none")
	c.Mirror(t, `"*"`)
	c.Run(t, c.Up()...)
	programs.Serve(t, c, flannel.Images, metricsServer.Images)
	c.Kubectl(t, "apply", "--validate=false", "--filename", flannel.Install)
	c.ImportBusybox(t)
	c.RunPod(t, rig.Pod{Name: "idle"})

	c.Shows(t, "DEVTYPE=vxlan", "debug", rig.BusyboxImage, "--", "cat", "/host/sys/class/net/flannel.1/uevent")
	// The gateway has no route to pods, so it answers only what flannel has masqueraded.
	c.AwaitShell(t, "idle", "wget -qO /dev/null http://"+rig.Registry+":5000/v2/ && echo answered", "answered")

	c.Kubectl(t, "apply", "--validate=false", "--kustomize", metricsServer.Install)
	c.AwaitJSONPath(t, "True", "{..conditions[?(@.type=='Available')].status}", "apiservice", "v1beta1.metrics.k8s.io")
	c.AwaitJSONPath(t, "main", "{.containers[*].name}", "pods.v1beta1.metrics.k8s.io", "idle")
	c.Shows(t, "idle", "kubectl", "top", "pods")
}
