package namespaces

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/programs"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// In this file, other projects' programs take the place of parts that are built in. No manifest is edited.

// upWith starts a controller and a worker that can pull a project's images. It returns their configuration.
func upWith(t *testing.T, project programs.Project, settings string) (rig.Cluster, string) {
	t.Helper()
	c, configuration := rig.New(t, localcluster.Namespaces), top+programs.Mirrors+settings
	file := rig.File(t, "cluster.yaml", configuration)
	c.Run(t, "up", "--driver", string(c.Driver), "--workers", "1", "--config", file)
	programs.Serve(t, c, project.Images)
	return c, configuration
}

func TestLongMetricsServerTakesOver(t *testing.T) {
	t.Parallel()
	project := programs.MetricsServer(t)
	c, _ := upWith(t, project, "")
	// Only the API that is built in has v1.
	const builtIn, theirs = "metrics.k8s.io/v1 metrics.k8s.io/v1beta1", "metrics.k8s.io/v1beta1"
	awaitMetricsAPI(t, c, builtIn)

	c.Kubectl(t, "apply", "--kustomize", project.Install)
	c.AwaitJSONPath(t, "True", "{..conditions[?(@.type=='Available')].status}", "apiservice", "v1beta1.metrics.k8s.io")
	awaitMetricsAPI(t, c, theirs)

	// With no metrics-server running there is no answer, so the last one was its own.
	c.Kubectl(t, "scale", "deployment", "metrics-server", "--namespace=kube-system", "--replicas=0")
	graphtest.Eventually(t, c.Patience, func() error {
		if out, err := c.Try(t.Context(), "kubectl", "top", "nodes"); err == nil {
			return fmt.Errorf("there still is an answer: %s", out)
		}
		return nil
	})

	c.Kubectl(t, "delete", "--kustomize", project.Install)
	awaitMetricsAPI(t, c, builtIn)
}

// awaitMetricsAPI waits until the API has just those versions, and knows of both nodes.
func awaitMetricsAPI(t *testing.T, c rig.Cluster, versions string) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		out, err := c.Try(t.Context(), "kubectl", "api-versions")
		if err != nil {
			return err
		}
		got := slices.DeleteFunc(strings.Fields(out), func(v string) bool { return !strings.HasPrefix(v, "metrics.") })
		if strings.Join(got, " ") != versions {
			return fmt.Errorf("the API has the versions %s, and should have %s", got, versions)
		}
		return nil
	})
	c.AwaitJSONPath(t, rig.Node+" "+rig.Worker, "{.items[*].metadata.name}", "nodes.metrics.k8s.io")
	awaitSuccess(t, c.CLI, "kubectl", "top", "nodes")
}

const metalLBAddons = `addons:
  - name: metallb
    file: %q
  - name: addresses
    needs: [metallb]
    manifest: |
      apiVersion: metallb.io/v1beta1
      kind: IPAddressPool
      metadata: {name: lan, namespace: metallb-system}
      spec: {addresses: [192.0.2.230-192.0.2.239]}
      ---
      apiVersion: metallb.io/v1beta1
      kind: L2Advertisement
      metadata: {name: lan, namespace: metallb-system}
`

func TestLongMetalLBAnnouncesAnAddress(t *testing.T) {
	t.Parallel()
	project := programs.MetalLB(t)
	c, configuration := upWith(t, project, "")
	c.Run(t, "config", "apply", rig.File(t, "cluster.yaml", configuration+fmt.Sprintf(metalLBAddons, project.Install)))
	c.RunPair(t)
	node{CLI: c.CLI}.awaitAddon(t, "addresses", "applied", "")
	c.AwaitJSONPath(t, "192.0.2.230", "{..ingress[*].ip}", "service", "web")
	c.AwaitPage(t, c.Dialer(t, "192.0.2.230:80"))

	// The speakers are on their nodes' networks, so they meet only if the firewall lets them.
	for own, other := range map[string]string{rig.Node: rig.Worker, rig.Worker: rig.Node} {
		speaker := c.Kubectl(t, "get", "pods", "--namespace=metallb-system", "--selector=component=speaker",
			"--field-selector=spec.nodeName="+own, "-o", "name")
		c.Await(t, fmt.Sprintf(`"node event":"NodeJoin","node name":%q`, other),
			"kubectl", "logs", "--namespace=metallb-system", strings.TrimSpace(speaker))
	}
	// MetalLB has written certificates into objects of its add-on, which is no conflict.
	node{CLI: c.CLI}.awaitAddon(t, "metallb", "applied", "")
}

func TestLongFlannelCarriesThePodsTraffic(t *testing.T) {
	t.Parallel()
	project := programs.Flannel(t)
	c, _ := upWith(t, project, "kubernetes: {podNetwork: none}\n")
	c.Kubectl(t, "apply", "--filename", project.Install)
	c.RunPair(t)
	const mtu = 1450 // the link's, less VXLAN's headers
	c.Exchange(t, mtu)
	controller := c.Machine(t).Host.Addr().String()
	reached := map[string]bool{
		net.JoinHostPort(c.PodAddresses(t, "left")[0], "8080"): true,
		"web:80":                             true,
		net.JoinHostPort(controller, "8088"): true, // a hostPort
	}
	c.AwaitReach(t, "other", reached)

	// flannel keeps a part of its settings under /run, and must write that anew before any pod can start.
	c.Run(t, "vm", "cut", rig.Worker)
	c.Run(t, "up")
	c.AwaitReach(t, "other", map[string]bool{net.JoinHostPort(c.PodAddresses(t, "left")[0], "8080"): true})
}
