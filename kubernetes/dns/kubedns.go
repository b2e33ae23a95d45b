package dns

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	kubeDNS   = "kube-dns"
	managedBy = "app.kubernetes.io/managed-by"
	manager   = "keelson"
)

// KubeDNS returns the Service by which charts find cluster DNS, without a ClusterIP. Its endpoints are the nodes, and
// each serves only its own pods. Pods do not depend on it: its name stands for the address in their resolv.conf, which
// works without a service proxy.
func KubeDNS() *corev1.Service {
	named := func(name string, protocol corev1.Protocol, number int32) corev1.ServicePort {
		return corev1.ServicePort{Name: name, Protocol: protocol, Port: number, TargetPort: intstr.FromString(name)}
	}
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name:      kubeDNS,
			Namespace: metav1.NamespaceSystem,
			Labels: map[string]string{
				"k8s-app":                       kubeDNS,
				"kubernetes.io/cluster-service": "true",
				managedBy:                       manager,
			},
			Annotations: map[string]string{"prometheus.io/port": "9153", "prometheus.io/scrape": "true"},
		},
		Spec: corev1.ServiceSpec{
			Selector:              map[string]string{"k8s-app": kubeDNS},
			InternalTrafficPolicy: new(corev1.ServiceInternalTrafficPolicyLocal),
			// DNS answers whether or not its Node is Ready.
			PublishNotReadyAddresses: true,
			Ports: []corev1.ServicePort{
				named("dns", corev1.ProtocolUDP, 53),
				named("dns-tcp", corev1.ProtocolTCP, 53),
				named("metrics", corev1.ProtocolTCP, 9153),
			},
		},
	}
}

// isKubeDNS is false for a user's own Service of that name, which is answered like any other.
func isKubeDNS(s *corev1.Service) bool {
	return s.Name == kubeDNS && s.Namespace == metav1.NamespaceSystem && s.Labels[managedBy] == manager
}
