package namespaces

import (
	"fmt"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// lastingManifest has a pod that serves a word at one NodePort, and at another what it gets by name from its own
// Service. Its host name is not the Service's, or the hosts file would answer.
const lastingManifest = `
apiVersion: v1
kind: Service
metadata: {name: lasting}
spec:
  type: NodePort
  selector: {app: lasting}
  ports:
    - {name: word, port: 80, targetPort: 8080, nodePort: 30080}
    - {name: door, port: 8081, nodePort: 30081}
---
apiVersion: v1
kind: Pod
metadata: {name: lasting, labels: {app: lasting}}
spec:
  nodeName: %s
  hostname: door
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: ` + rig.BusyboxImage + `
      command:
        - sh
        - -c
        - mkdir /www; echo alive >/www/index.html; httpd -p 8080 -h /www; exec nc -ll -p 8081 -e nc lasting 80
`

// A lastingPod is one that must go on serving while the control plane is away.
type lastingPod struct {
	cluster rig.Cluster
	// byAddress and byName ask its Service once. They need no apiserver.
	byAddress, byName func() error
	container         string
}

func startLastingPod(t *testing.T, c rig.Cluster, node string) lastingPod {
	t.Helper()
	ask := func(nodePort int) func() error {
		url := c.NodePortURL(t, node, nodePort) // which follows a node that has moved
		return func() error {
			page, err := rig.Get(t.Context(), url)
			if err == nil && page != "alive\n" {
				return fmt.Errorf("the page is %q", page)
			}
			return err
		}
	}
	c.Apply(t, fmt.Sprintf(lastingManifest, node))
	c.AwaitPods(t, "lasting")
	p := lastingPod{cluster: c, byAddress: ask(30080), byName: ask(30081)}
	graphtest.Eventually(t, c.Patience, p.byName)
	p.container = p.currentContainer(t)
	return p
}

func (p lastingPod) currentContainer(t *testing.T) string {
	t.Helper()
	return p.cluster.Kubectl(t, "get", "pod", "lasting", "-o", "jsonpath={..containerID}")
}

// checkCalledFrom checks that the pod never restarted, and has a new pod, which the scheduler must place on a node,
// call its Service.
func (p lastingPod) checkCalledFrom(t *testing.T, node string) {
	t.Helper()
	schedulePodOn(t, p.cluster, "afterwards", node)
	p.cluster.AwaitShell(t, "afterwards", "timeout 10 wget -qO- http://lasting/", "alive")
	rig.Equal(t, "the pod's container", p.currentContainer(t), p.container)
}

// schedulePodOn runs an idle pod that takes a working scheduler to get to its node. The flags are the CLI's.
func schedulePodOn(t *testing.T, c rig.Cluster, name, node string, flags ...string) {
	t.Helper()
	manifest := fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {
  nodeSelector: {kubernetes.io/hostname: %s}, terminationGracePeriodSeconds: 1,
  containers: [{name: main, image: %q, command: [sleep, "99999"]}]}}`, name, node, rig.BusyboxImage)
	kubectl := func(args ...string) []string { return slices.Concat(flags, []string{"kubectl"}, args) }
	graphtest.Eventually(t, c.Patience, func() error {
		_, err := c.With("---\n"+manifest).Try(t.Context(), kubectl("apply", "--validate=false", "-f", "-")...)
		return err
	})
	c.AwaitOutput(t, "Running", kubectl("get", "pod", name, "-o", "jsonpath={.status.phase}")...)
}
