package active

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func TestAddressesAreUniqueAndStayWithTheirServices(t *testing.T) {
	pool := ranges.Parse([]string{"192.0.2.254/31", "192.0.2.8/31"})
	var services []*corev1.Service
	add := func(name string, edit func(*corev1.Service)) {
		s := &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)},
			Spec: corev1.ServiceSpec{
				Type:       corev1.ServiceTypeLoadBalancer,
				IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
			},
		}
		edit(s)
		services = append(services, s)
	}
	holding := func(s *corev1.Service) {
		s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.254"}}
	}
	add("a", func(*corev1.Service) {})
	add("b", holding)
	add("c", func(s *corev1.Service) {
		holding(s)
		s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	})
	add("d", func(*corev1.Service) {})
	add("e", func(s *corev1.Service) { s.Spec.LoadBalancerIP = "198.51.100.1" })
	add("f", func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("another") })
	local := []*discoveryv1.EndpointSlice{
		{
			ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{discoveryv1.LabelServiceName: "c"}},
			Endpoints:  []discoveryv1.Endpoint{{NodeName: new("two")}},
		},
	}

	planned := plan(pool, services, local, []string{"one"})
	var got []string
	for _, s := range planned {
		addresses, why := component.BalancerAddresses(s), s.Status.Conditions[0].Message
		got = append(got, fmt.Sprint(s.Name, addresses, s.Annotations[layout.AnnouncedBy], " ", why))
	}
	want := []string{
		"a[192.0.2.8]one ",
		"b[192.0.2.254]one ",
		"c[192.0.2.9] ",
		"d[]one no IPv4 address is free in [192.0.2.254/31 192.0.2.8/31]",
		`e[]one "198.51.100.1" is taken, or not in the ranges [192.0.2.254/31 192.0.2.8/31]`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	again := plan(pool, planned, local, []string{"one", "two"})
	if len(again) != 1 || again[0].Name != "c" || again[0].Annotations[layout.AnnouncedBy] != "two" {
		t.Errorf("only c should move to the new node, which has its pod; changed: %v", again)
	}
}

func TestOnlyOurTaintsAndCordonsAreLifted(t *testing.T) {
	both := []string{"controller", "worker"}
	alone := withRoles(&corev1.Node{}, both[:1])
	node := withRoles(alone, both)
	if len(alone.Spec.Taints) != 1 || len(node.Spec.Taints) != 0 {
		t.Errorf("the taints were %v, and are %v", alone.Spec.Taints, node.Spec.Taints)
	}
	node.Spec.Taints, node.Spec.Unschedulable, node.Status.NodeInfo.BootID = alone.Spec.Taints, true, "first"
	node = withRoles(node, both)
	if len(node.Spec.Taints) != 1 || !node.Spec.Unschedulable {
		t.Errorf("an operator's settings became %+v", node.Spec)
	}
	node.Annotations = map[string]string{layout.CordonedForBoot: "first"}
	during := withRoles(node, both)
	node.Status.NodeInfo.BootID = "second"
	if after := withRoles(node, both); !during.Spec.Unschedulable || after.Spec.Unschedulable {
		t.Errorf("cordoned before the reboot: %v; after it: %v", during.Spec.Unschedulable, after.Spec.Unschedulable)
	}
}

func TestOnlyTheLabelsAndTaintsThatTheConfigurationGaveAreTakenOff(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"theirs": "x"}}}
	node.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoExecute}}
	for _, c := range []struct {
		labels map[string]string
		taints []config.Taint
		want   string
	}{
		{
			labels: map[string]string{"gpu": "a", "zone": "b"},
			taints: []config.Taint{{Key: "gpu", Value: "old", Effect: "NoSchedule"}},
			want:   "map[gpu:a theirs:x zone:b] gpu:NoExecute gpu=old:NoSchedule",
		},
		{
			labels: map[string]string{"zone": "c"},
			taints: []config.Taint{{Key: "gpu", Value: "new", Effect: "NoSchedule"}},
			want:   "map[theirs:x zone:c] gpu:NoExecute gpu=new:NoSchedule",
		},
		{want: "map[theirs:x] gpu:NoExecute"},
	} {
		applyMetadata(node, kubelink.NodeMetadata{Labels: c.labels, Taints: c.taints})
		got := fmt.Sprint(node.Labels)
		for _, taint := range node.Spec.Taints {
			got += " " + taint.ToString()
		}
		if got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
