// Package standins lets Services find Keelson's components by the labels that their pods have on a kubeadm cluster.
// That is how monitoring charts look for the scheduler, the controller-manager, etcd, the proxy and cluster DNS.
//
// A stand-in is a pod that is made up from a Node, and that only upstream's two endpoint controllers see. They stay the
// only writers of such a Service's Endpoints and EndpointSlices. It is not in the API, where a kubelet would run or
// delete it, and where drains, quotas and alerts would count it.
package standins

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	nodeutil "k8s.io/kubernetes/pkg/util/node"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// A program is one that kubeadm runs in pods.
type program struct {
	name string
	// controlPlane says that only controllers run it.
	controlPlane bool
	ports        []corev1.ContainerPort
}

// programs returns those that the cluster runs. What can be switched off is off for all nodes.
func programs(config kubelink.Config) []program {
	metrics := func(port int32) []corev1.ContainerPort {
		return []corev1.ContainerPort{{Name: "metrics", Protocol: corev1.ProtocolTCP, ContainerPort: port}}
	}
	all := []program{
		{"kube-scheduler", true, metrics(layout.SchedulerPort)},
		{"kube-controller-manager", true, metrics(layout.ControllerManagerPort)},
		{"etcd", true, metrics(layout.EtcdMetricsPort)},
	}
	if config.Proxy {
		all = append(all, program{"kube-proxy", false, metrics(layout.ProxyMetricsPort)})
	}
	if config.DNS {
		// The Service kube-dns leads to these, by the names that CoreDNS's pods give them.
		ports := append(metrics(layout.DNSMetricsPort),
			corev1.ContainerPort{Name: "dns", Protocol: corev1.ProtocolUDP, ContainerPort: layout.DNSServicePort},
			corev1.ContainerPort{Name: "dns-tcp", Protocol: corev1.ProtocolTCP, ContainerPort: layout.DNSServicePort})
		all = append(all, program{"kube-dns", false, ports})
	}
	return all
}

func (p program) labels() map[string]string {
	if p.controlPlane {
		return map[string]string{"component": p.name, "tier": "control-plane"}
	}
	return map[string]string{"k8s-app": p.name}
}

// on returns the stand-ins of the programs that a node runs.
func on(node *corev1.Node, programs []program) (pods []*corev1.Pod) {
	status, hasAddress := statusOn(node)
	if !hasAddress {
		return nil
	}
	isController := metav1.HasLabel(node.ObjectMeta, component.RolePrefix+"control-plane")
	for _, p := range programs {
		if p.controlPlane && !isController {
			continue
		}
		pods = append(pods, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: metav1.NamespaceSystem,
				Name:      p.name + "-" + node.Name,
				Labels:    p.labels(),
			},
			Spec: corev1.PodSpec{
				NodeName:    node.Name,
				HostNetwork: true,
				Containers:  []corev1.Container{{Name: p.name, Ports: p.ports}},
			},
			Status: status,
		})
	}
	return pods
}

// statusOn returns the status of a pod on a node's network that is ready whenever the node is. Prometheus also scrapes
// endpoints that are not ready, so it sees that the components of a dead node are down.
func statusOn(node *corev1.Node) (status corev1.PodStatus, hasAddress bool) {
	addresses, err := nodeutil.GetNodeHostIPs(node)
	if err != nil {
		return status, false
	}
	status.Phase, status.PodIP = corev1.PodRunning, addresses[0].String()
	for _, address := range addresses {
		status.PodIPs = append(status.PodIPs, corev1.PodIP{IP: address.String()})
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			status.Conditions = []corev1.PodCondition{
				{Type: corev1.PodReady, Status: c.Status, LastTransitionTime: c.LastTransitionTime},
			}
		}
	}
	return status, true
}
