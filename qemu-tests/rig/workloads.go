package rig

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/clitest"
)

const (
	// Worker is the name of a cluster's first worker.
	Worker = "worker-1"
	// BusyboxImage is the name under which [Cluster.ImportBusybox] imports [Busybox].
	BusyboxImage = "imported.test/busybox:1"
)

// Testdata returns the path of a file in qemu-tests/testdata, from whichever package a test runs in.
func Testdata(name string) string {
	return filepath.Join(filepath.Dir(Out("")), "qemu-tests", "testdata", name)
}

// Kubectl returns the output of a kubectl command that must succeed.
func (c Cluster) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return c.Run(t, append([]string{"kubectl"}, args...)...)
}

// Apply applies a manifest. It tries again, since a new namespace refuses pods until it has its service account.
func (c Cluster) Apply(t testing.TB, manifest string) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		// To validate, kubectl would have the apiserver build its OpenAPI documents, which is slow under emulation.
		_, err := c.With(manifest).Try(t.Context(), "kubectl", "apply", "--validate=false", "-f", "-")
		return err
	})
}

// ApplyTestdata applies files of [Testdata].
func (c Cluster) ApplyTestdata(t testing.TB, names ...string) {
	t.Helper()
	var manifest strings.Builder
	for _, name := range names {
		fmt.Fprintf(&manifest, "---\n%s\n", read(t, Testdata(name)))
	}
	c.Apply(t, manifest.String())
}

// AllowPrivileges admits, to the namespace "default", the pods through which tests look at a node.
func (c Cluster) AllowPrivileges(t testing.TB) {
	t.Helper()
	c.Kubectl(t, "label", "namespace", "default",
		"pod-security.kubernetes.io/enforce=privileged", "pod-security.kubernetes.io/warn=privileged")
}

// ImportBusybox imports [BusyboxImage] to every node, or as the CLI's flags say.
func (c Cluster) ImportBusybox(t testing.TB, flags ...string) {
	t.Helper()
	c.Run(t, slices.Concat(flags, []string{"images", "import", Archive(t, Busybox(t), BusyboxImage)})...)
}

// A Pod is one container of [BusyboxImage], with the label app=Name.
type Pod struct {
	Name string
	// Node is where it runs. If that is "", the scheduler decides.
	Node string
	// Script is for its shell. If that is "", the pod sleeps.
	Script string
	// Claim is the name of a claim to mount at /data.
	Claim       string
	HostNetwork bool
}

// CreatePod creates a pod in the namespace "default", and does not wait for it.
func (c Cluster) CreatePod(t testing.TB, p Pod) {
	t.Helper()
	container := corev1.Container{Name: "main", Image: BusyboxImage, Command: []string{"sleep", "99999"}}
	if p.Script != "" {
		container.Command = []string{"sh", "-c", p.Script}
	}
	grace := int64(1)
	pod := corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: p.Name, Labels: map[string]string{"app": p.Name}},
		Spec:       corev1.PodSpec{NodeName: p.Node, HostNetwork: p.HostNetwork, TerminationGracePeriodSeconds: &grace},
	}
	if p.Claim != "" {
		claim := corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: p.Claim},
		}
		pod.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: claim}}
		container.VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	}
	pod.Spec.Containers = []corev1.Container{container}
	manifest, err := json.Marshal(pod)
	check(t, err)
	c.Apply(t, string(manifest))
}

// RunPod creates a pod, and waits until it is ready.
func (c Cluster) RunPod(t testing.TB, p Pod) {
	t.Helper()
	c.CreatePod(t, p)
	c.AwaitPods(t, p.Name)
}

// AwaitPod waits until a pod of the namespace "default" is as wanted.
func (c Cluster) AwaitPod(t testing.TB, name string, wanted func(corev1.Pod) bool) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		out, err := c.Try(t.Context(), "kubectl", "get", "pod", name, "-o", "json")
		if err != nil {
			return err
		}
		var pod corev1.Pod
		if err := json.Unmarshal([]byte(out), &pod); err != nil {
			return err
		}
		if !wanted(pod) {
			return fmt.Errorf("the pod %s is not as awaited: %s", name, &pod.Status)
		}
		return nil
	})
}

// AwaitPods waits until pods of the namespace "default" are ready, and are not being deleted.
func (c Cluster) AwaitPods(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		c.AwaitPod(t, name, isReady)
	}
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// PodAddresses returns a pod's IP addresses, one of each family.
func (c Cluster) PodAddresses(t testing.TB, pod string) []string {
	t.Helper()
	return strings.Fields(c.Kubectl(t, "get", "pod", pod, "-o", "jsonpath={.status.podIPs[*].ip}"))
}

// Shell runs a script in a pod, and returns what it prints, without space at the ends.
func (c Cluster) Shell(t testing.TB, pod, script string) string {
	t.Helper()
	return strings.TrimSpace(c.Kubectl(t, "exec", pod, "--", "sh", "-c", script))
}

// AwaitShell repeats a script in a pod until it succeeds, and all that it prints is want.
func (c Cluster) AwaitShell(t testing.TB, pod, script, want string) {
	t.Helper()
	c.AwaitOutput(t, want, "kubectl", "exec", pod, "--", "sh", "-c", script)
}

// OnNode runs a script with "keelson debug" on a node that has [BusyboxImage]. The node's root is at /host.
func (c Cluster) OnNode(t testing.TB, node, script string) string {
	t.Helper()
	return strings.TrimSpace(c.Run(t, "--node", node, "debug", BusyboxImage, "--", "sh", "-c", script))
}

// NodePortURL returns the URL at which the host reaches a node's NodePort, by what "keelson vm list" says.
func (c Cluster) NodePortURL(t testing.TB, node string, port int) string {
	t.Helper()
	for _, row := range clitest.Rows[struct{ Name, NodePorts string }](t, c.CLI, "vm", "list") {
		if row.Name == node {
			return "http://" + net.JoinHostPort(row.NodePorts, strconv.Itoa(port))
		}
	}
	t.Fatalf("there is no machine %s", node)
	return ""
}

// PortForward returns a loopback address that leads to a pod's port. kubectl gives it up at the first reset.
func (c Cluster) PortForward(t testing.TB, pod string, port int) string {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), c.Patience)
	t.Cleanup(stop)
	cmd := c.Command(ctx, "kubectl", "port-forward", "--address=127.0.0.1", pod, fmt.Sprintf(":%d", port))
	output, err := cmd.StdoutPipe()
	check(t, err)
	cmd.Stderr = cmd.Stdout
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's end kills it
	line, err := bufio.NewReader(output).ReadString('\n')
	check(t, err)
	var address string
	if _, err := fmt.Sscanf(line, "Forwarding from %s", &address); err != nil {
		t.Fatalf("kubectl port-forward printed %q", line)
	}
	return address
}
