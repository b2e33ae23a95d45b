package active

import (
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestKubeDNSTakesNothingFromAnotherService(t *testing.T) {
	for _, c := range []struct{ name, address, want string }{
		{"web", "10.96.0.7", "10.96.0.10"},
		{"web", "10.96.0.10", ""}, // for the apiserver to choose
		{"kube-dns", "10.96.0.53", "10.96.0.53"},
	} {
		client := fake.NewClientset(&corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: c.name, Namespace: metav1.NamespaceSystem},
			Spec:       corev1.ServiceSpec{ClusterIP: c.address, ClusterIPs: []string{c.address}},
		})
		if err := createKubeDNS(t.Context(), client, netip.MustParseAddr("10.96.0.10")); err != nil {
			t.Fatal(err)
		}
		got, err := client.CoreV1().Services(metav1.NamespaceSystem).Get(t.Context(), "kube-dns", metav1.GetOptions{})
		if err != nil || got.Spec.ClusterIP != c.want {
			t.Errorf("with %s at %s, kube-dns is %v: %v", c.name, c.address, got, err)
		}
	}
}
