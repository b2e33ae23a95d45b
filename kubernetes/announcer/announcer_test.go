package announcer

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/ranges"
)

func TestANodeAnnouncesOnlyItsOwnAddressesFromThePool(t *testing.T) {
	service := func(node string, addresses ...string) *corev1.Service {
		s := &corev1.Service{}
		s.Annotations = map[string]string{layout.AnnouncedBy: node}
		for _, address := range addresses {
			ingress := corev1.LoadBalancerIngress{IP: address}
			s.Status.LoadBalancer.Ingress = append(s.Status.LoadBalancer.Ingress, ingress)
		}
		return s
	}
	got := addressesOf("near", ranges.Parse([]string{"192.0.2.0/28", "2001:db8::/64"}), []*corev1.Service{
		service("near", "192.0.2.1", "2001:db8::1"),
		service("far", "192.0.2.2"),
		service("", "192.0.2.3"),
		service("near", "192.0.2.200", "no address"),
	})
	if want := "[192.0.2.1 2001:db8::1]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
