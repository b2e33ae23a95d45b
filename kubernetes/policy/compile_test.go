package policy

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func pod(namespace, app, node, address string) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: app + address, Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{
			NodeName: node,
			Containers: []corev1.Container{
				{Ports: []corev1.ContainerPort{{Name: "dns", ContainerPort: 5353, Protocol: corev1.ProtocolUDP}}},
			},
		},
	}
	if address != "" {
		p.Status.PodIPs = []corev1.PodIP{{IP: address}}
	}
	return p
}

// That the kernel does what these rules say is shown in qemu-tests/.
func TestWhatAPolicyAllows(t *testing.T) {
	ended := pod("ours", "client", "far", "10.0.1.9")
	ended.Status.Phase = corev1.PodSucceeded
	// The status of a pod of this node may be that of the last boot, and the apiserver may not have told of one yet.
	stale := pod("ours", "server", "near", "10.0.0.3")
	stale.UID = "server"
	c := cluster{
		node: "near",
		sandboxes: []sandbox{
			{uid: "server", addresses: []corev1.PodIP{{IP: "10.0.0.2"}}},
			{
				uid:       "new",
				namespace: "ours",
				labels:    map[string]string{"app": "starting"},
				addresses: []corev1.PodIP{{IP: "10.0.0.3"}},
			},
		},
		pods: []*corev1.Pod{
			stale,
			pod("ours", "client", "far", "10.0.1.2"),
			pod("theirs", "client", "far", "10.0.1.3"),
			ended,
		},
		namespaces: []*corev1.Namespace{
			{ObjectMeta: metav1.ObjectMeta{Name: "ours"}},
			{ObjectMeta: metav1.ObjectMeta{Name: "theirs", Labels: map[string]string{"team": "b"}}},
		},
	}
	const server = "podSelector: {matchLabels: {app: server}}, "
	const (
		ingress = server + "policyTypes: [Ingress], ingress: "
		clients = "podSelector: {matchLabels: {app: client}}"
	)
	for spec, want := range map[string][]string{
		server + "policyTypes: [Ingress]": {
			"chain Ingress0 { drop }", "chain Ingress { ip daddr 10.0.0.2 goto Ingress0 }", "chain Egress { }",
		},
		ingress + "[{}]": {"chain Ingress0 { return drop }"},
		ingress + "[{from: [{" + clients + "}]}]": {
			"{ 10.0.1.2 }", "{ ip saddr @set0 return drop }",
		},
		ingress + "[{from: [{podSelector: {matchLabels: {app: nobody}}}]}]":   {"chain Ingress0 { drop }"},
		ingress + "[{from: [{namespaceSelector: {matchLabels: {team: b}}}]}]": {"{ 10.0.1.3 }"},
		ingress + "[{from: [{namespaceSelector: {}, " + clients + "}]}]":      {"{ 10.0.1.2, 10.0.1.3 }"},
		ingress + "[{ports: [{port: dns}]}]":                                  {"chain Ingress0 { drop }"},

		server + "policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}], " +
			"ports: [{port: dns, protocol: UDP}]}]": {
			"ip daddr 10.0.0.0/8 ip daddr != 10.1.0.0/16 ip daddr @set0 meta l4proto 17 th dport 5353 return",
		},
		"podSelector: {matchLabels: {app: starting}}, policyTypes: [Egress]": {
			"chain Egress { ip saddr 10.0.0.3 goto Egress0 }", "chain Ingress { }",
		},
	} {
		p := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "ours"}}
		if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec); err != nil {
			t.Fatal(err)
		}
		c.policies = []*networkingv1.NetworkPolicy{p}
		got := strings.Join(strings.Fields(string(c.compile())), " ")
		for _, part := range want {
			if !strings.Contains(got, part) {
				t.Errorf("%s\nshould give %q, and gives %s", spec, part, got)
			}
		}
	}
}
