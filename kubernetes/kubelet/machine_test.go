package kubelet

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/kubernetes/pkg/kubelet/nodestatus"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func addressList(texts ...string) []netip.Addr {
	all := []netip.Addr{}
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func onGCP() kubelink.Config {
	return kubelink.Config{
		NodeName:      "a",
		NodeAddresses: addressList("192.0.2.10"),
		Platform:      config.GCP,
		Machine: kubelink.Machine{
			ProviderID: "gce://p/z/a",
			Labels:     map[string]string{config.RegionLabel: "r", config.ZoneLabel: "z", config.TypeLabel: "small"},
			External:   addressList("203.0.113.10"),
		},
	}
}

func summary(n *corev1.Node) string {
	return fmt.Sprintf("%s %s/%s/%s %d %v", n.Spec.ProviderID, n.Labels[config.RegionLabel], n.Labels[config.ZoneLabel],
		n.Labels[config.TypeLabel], len(n.Spec.Taints), n.Status.Addresses)
}

// report does to a Node's addresses what upstream's kubelet does at each of its reports.
func report(t *testing.T, c kubelink.Config, node *corev1.Node) {
	t.Helper()
	var own []net.IP
	for _, address := range addressesOf(c) {
		own = append(own, address.AsSlice())
	}
	set := nodestatus.NodeAddress(own, func(net.IP) error { return nil }, c.NodeName, leavesAddresses(c), nil)
	if err := set(t.Context(), node); err != nil {
		t.Fatal(err)
	}
}

func TestANodeIsCompleteWhenItRegisters(t *testing.T) {
	const own, name = "[{InternalIP 192.0.2.10} ", "{Hostname a}]"
	dualStack := func(c *kubelink.Config, second string) {
		c.ExternalCloud, c.Machine = true, kubelink.Machine{}
		c.NodeAddresses = addressList("192.0.2.10", second)
		c.ClusterPodRanges = ranges.Parse([]string{"10.244.0.0/16", "fd00:10::/56"})
	}
	for want, change := range map[string]func(*kubelink.Config){
		"gce://p/z/a r/z/small 0 " + own + "{ExternalIP 203.0.113.10} " + name: func(*kubelink.Config) {},
		"gce://p/z/a r/z/small 1 " + own + "{ExternalIP 203.0.113.10} " + name: func(c *kubelink.Config) {
			c.ExternalCloud = true
		},
		"lab://1 r/rack-2/small 0 " + own + "{ExternalIP 2001:db8::1} " + name: func(c *kubelink.Config) {
			c.ProviderID, c.ExternalAddresses = "lab://1", addressList("2001:db8::1")
			c.PlatformLabels = map[string]string{config.ZoneLabel: "rack-2"}
		},
		"gce://p/z/a r/z/ 0 " + own + name: func(c *kubelink.Config) {
			c.ExternalAddresses, c.Machine.Labels[config.TypeLabel] = addressList(), "4 cores (shared)"
		},
		" // 0 " + own + name: func(c *kubelink.Config) { c.Platform, c.Machine = config.Metal, kubelink.Machine{} },
		" // 0 " + own + "{ExternalIP 203.0.113.9} " + name: func(c *kubelink.Config) {
			c.Platform, c.Machine, c.ExternalAddresses = config.Metal, kubelink.Machine{}, addressList("203.0.113.9")
		},
		" // 1 " + own + name:                               func(c *kubelink.Config) { dualStack(c, "fd00:10::1") },
		" // 1 " + own + "{InternalIP 2001:db8::a} " + name: func(c *kubelink.Config) { dualStack(c, "2001:db8::a") },
	} {
		c, node := onGCP(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}}
		change(&c)
		if leavesAddresses(c) {
			node.Spec.Taints = []corev1.Taint{{Key: uninitialized}}
		}
		report(t, c, node)
		client := registrar{fake.NewClientset(), NewMachine(c)}
		created, err := client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
		if err != nil {
			t.Fatal(err)
		}
		report(t, c, created)
		if got := summary(created); got != want || node.Labels != nil {
			t.Errorf("got  %s\nwant %s\nand the kubelet's own copy has %v", got, want, node.Labels)
		}
	}
}

// settle returns a stored Node after all the machine's writes.
func settle(t *testing.T, m *Machine, node *corev1.Node) *corev1.Node {
	t.Helper()
	nodes := fake.NewClientset(node).CoreV1().Nodes()
	for range 3 {
		stored, err := nodes.Get(t.Context(), node.Name, metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		needed, err := m.update(t.Context(), nodes, stored)
		if err != nil {
			t.Fatal(err)
		}
		if !needed {
			return stored
		}
	}
	t.Fatal("the writes do not end")
	return nil
}

func TestARegisteredNodeFollowsThePlatformButKeepsWhatOthersHaveSet(t *testing.T) {
	m := NewMachine(onGCP())
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{config.ZoneLabel: "mine"}}}
	expect := func(want string) {
		t.Helper()
		if node = settle(t, m, node); !strings.Contains(summary(node), want) {
			t.Fatalf("got %s, want %s", summary(node), want)
		}
	}
	expect("gce://p/z/a r/mine/small 0 [{InternalIP 192.0.2.10} {ExternalIP 203.0.113.10} {Hostname a}]")

	resized := onGCP().Machine
	resized.ProviderID, resized.Labels[config.TypeLabel], resized.External = "gce://p/z/b", "large", nil
	m.Set(resized)
	expect("gce://p/z/a r/mine/large 0 [{InternalIP 192.0.2.10} {Hostname a}]")
	if remark := m.remark(node); !strings.Contains(remark, "keeps the providerID gce://p/z/a") {
		t.Errorf("the remark is %q", remark)
	}

	delete(node.Labels, config.ZoneLabel) // as when the configuration drops it
	expect(" r/z/large ")

	external := onGCP()
	external.ExternalCloud = true
	m = NewMachine(external)
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalDNS, Address: "the.clouds"}}
	expect("[{InternalDNS the.clouds}]")
}
