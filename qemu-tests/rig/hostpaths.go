package rig

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/keelson-os/keelson/cli/localcluster"
)

// CheckWhatProjectsExpect runs a pod with a container for each of [projects], which mounts and calls what that
// project's own containers do. The namespace "default" must allow privileges.
func (c Cluster) CheckWhatProjectsExpect(t *testing.T) {
	pod := corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: "projects"},
		Spec:       corev1.PodSpec{HostNetwork: true, HostPID: true, RestartPolicy: corev1.RestartPolicyNever},
	}
	for _, p := range projects() {
		p.addTo(&pod.Spec, c.Driver == localcluster.QEMU)
	}
	c.Apply(t, string(Must[[]byte](t)(json.Marshal(pod))))
	var statuses []corev1.ContainerStatus
	c.AwaitPod(t, pod.Name, func(now corev1.Pod) bool {
		statuses = now.Status.ContainerStatuses
		return now.Status.Phase == corev1.PodSucceeded || now.Status.Phase == corev1.PodFailed
	})
	Equal(t, "the number of containers", len(statuses), len(pod.Spec.Containers))
	for _, status := range statuses {
		if end := status.State.Terminated; end == nil || end.ExitCode != 0 {
			t.Errorf("%s does not find what it expects: %s", status.Name, &status.State)
		}
	}
	c.Kubectl(t, "delete", "pod", pod.Name)
}

// A project is what somebody's manifests ask of a node.
type project struct {
	name string
	// mounts has a line for each host path: the path, and then its type and its propagation if it has those.
	// The container has "/" at /host, and every other path under /node.
	mounts string
	// script must succeed on every node, and onMachines on one with a kernel of its own. See [scriptStart].
	script, onMachines string
}

// scriptStart defines "node", which runs a program of the node's, and "modules", which looks for the kernel's.
const scriptStart = `
node() { program=$1; shift; busybox nsenter --mount=/proc/1/ns/mnt -- "/usr/sbin/$program" "$@"; }
modules() { for name; do grep -q "/$name.ko" /proc/1/root/lib/modules/*/modules.dep; done; }
set -ex
`

func (p project) addTo(pod *corev1.PodSpec, isMachine bool) {
	script := scriptStart + p.script
	if isMachine {
		script += "\n" + p.onMachines
	}
	container := corev1.Container{
		Name:                     p.name,
		Image:                    BusyboxImage,
		Command:                  []string{"sh", "-c", script},
		SecurityContext:          &corev1.SecurityContext{Privileged: new(true)},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	for line := range strings.Lines(strings.TrimSpace(p.mounts)) {
		source, mount := parseHostPath(strings.Fields(line))
		mount.Name = fmt.Sprint(p.name, len(container.VolumeMounts))
		container.VolumeMounts = append(container.VolumeMounts, mount)
		volume := corev1.Volume{Name: mount.Name, VolumeSource: corev1.VolumeSource{HostPath: &source}}
		pod.Volumes = append(pod.Volumes, volume)
	}
	pod.Containers = append(pod.Containers, container)
}

func parseHostPath(words []string) (corev1.HostPathVolumeSource, corev1.VolumeMount) {
	source, mount := corev1.HostPathVolumeSource{Path: words[0]}, corev1.VolumeMount{MountPath: "/node" + words[0]}
	if source.Path == "/" {
		mount.MountPath = "/host"
	}
	for _, word := range words[1:] {
		switch mode := corev1.MountPropagationMode(word); mode {
		case corev1.MountPropagationBidirectional, corev1.MountPropagationHostToContainer:
			mount.MountPropagation = &mode
		default:
			source.Type = new(corev1.HostPathType(word))
		}
	}
	return source, mount
}

// StartHostPathsAgent runs the pod of host-paths.yaml, and returns the line that it has written on the node.
// A node in namespaces has no AppArmor, so there the pod does not ask for it.
func (c Cluster) StartHostPathsAgent(t *testing.T) (written string) {
	manifest := strings.Replace(string(read(t, Testdata("host-paths.yaml"))), "IMAGE", BusyboxImage, 1)
	if c.Driver == localcluster.Namespaces {
		manifest = strings.Replace(manifest, "RuntimeDefault", "Unconfined", 1)
	}
	c.Apply(t, manifest)
	const script = "head -c 4 /etc/localtime; head -c 4 /zone; test -c /dev/net/tun && wc -l </data/kept"
	c.AwaitInAgent(t, script, "TZifTZif1")
	return strings.TrimSpace(c.Kubectl(t, "exec", "--namespace=host-paths", "agent", "--", "cat", "/data/kept"))
}

// AwaitInAgent is [Cluster.AwaitShell] for that pod.
func (c Cluster) AwaitInAgent(t *testing.T, script, want string) {
	t.Helper()
	c.AwaitOutput(t, want, "kubectl", "exec", "--namespace=host-paths", "agent", "--", "sh", "-c", script)
}

// CheckHostPathsAgentKept checks, after a reboot, that the pod has run again and still has what it had written.
func (c Cluster) CheckHostPathsAgentKept(t *testing.T, written string) {
	c.AwaitInAgent(t, "test $(wc -l </data/kept) -gt 1 && head -n 1 /data/kept", written)
}
