package proxy

import (
	"net/netip"
	"slices"
	"testing"

	proxyconfig "k8s.io/kubernetes/pkg/proxy/apis/config"

	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

func TestNodePortsAreOpenOnTheNodesOwnIPv4AddressAndTheRestIsUpstreamsDefault(t *testing.T) {
	c, err := settings(kubelink.Config{Address: netip.MustParseAddr("192.0.2.7")})
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{"192.0.2.7/32", "::/0"}; !slices.Equal(c.NodePortAddresses, want) {
		t.Errorf("NodePorts are open on %v, want %v", c.NodePortAddresses, want)
	}
	if c.Mode != proxyconfig.ProxyModeNFTables || c.SyncPeriod.Duration == 0 || c.Linux.Conntrack.MaxPerCore == nil {
		t.Errorf("the settings are %+v", c)
	}
}
