package proxy

import (
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"k8s.io/component-base/metrics/legacyregistry"
	proxyconfig "k8s.io/kubernetes/pkg/proxy/apis/config"
	"k8s.io/kubernetes/pkg/proxy/metrics"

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

func TestTheOpenPortHasAllOfTheProxysMetricsAndNoOthers(t *testing.T) {
	handler := metricsHandler()
	metrics.RegisterMetrics(proxyconfig.ProxyModeNFTables)
	metrics.SyncProxyRulesLatency.WithLabelValues("IPv4").Observe(1)
	own, all := httptest.NewRecorder(), httptest.NewRecorder()
	request := httptest.NewRequestWithContext(t.Context(), "", "/metrics", nil)
	handler.ServeHTTP(own, request)
	legacyregistry.Handler().ServeHTTP(all, request)
	var want strings.Builder
	for line := range strings.Lines(all.Body.String()) {
		if strings.Contains(line, "kubeproxy_") {
			want.WriteString(line)
		}
	}
	if got := own.Body.String(); got != want.String() || !strings.Contains(got, `_count{ip_family="IPv4"} 1`) {
		t.Errorf("it serves\n%s\nand not\n%s", got, &want)
	}
}
