package kubelet

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/kubernetes/cmd/kubelet/app/options"
	"k8s.io/kubernetes/pkg/kubelet/eviction"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

type fieldSchema struct {
	Type, Format         string
	Properties           map[string]*fieldSchema
	Items                *fieldSchema
	AdditionalProperties json.RawMessage
	OneOf                []*fieldSchema
}

// probes returns JSON values of the schema's type, each of which sets one field, and many of which are out of range.
func (s *fieldSchema) probes() (all []string) {
	wrap := func(format string, values []string) {
		for _, value := range values {
			all = append(all, fmt.Sprintf(format, value))
		}
	}
	switch {
	case s.Format == "go-duration":
		wrap("%q", strings.Fields("-1s 0s 500µs 500ms 1s 3s 2m0s 5m0s 1h0m0s"))
	case s.Type == "integer":
		return strings.Fields("-1001 -2 -1 0 1 2 32 80 85 101 1001 65536 1000001")
	case s.Type == "number":
		return strings.Fields("-1 0 0.5 1 2")
	case s.Type == "boolean":
		return []string{"true", "false"}
	case s.Type == "string":
		wrap("%q", []string{"", "nonsense", "none", "None", "pods", "0", "1Gi", "1GB", "10%", "101%", "2-1"})
	case s.Type == "array":
		wrap("[%s]", s.Items.probes())
	case s.Properties != nil:
		for name, inner := range s.Properties {
			wrap(`{"`+name+`":%s}`, inner.probes())
		}
	case string(s.AdditionalProperties) == `{"type":"string"}`:
		wrap(`{"memory.available":%s}`, (&fieldSchema{Type: "string"}).probes())
	}
	return all
}

// upstreamFault returns what the kubelet says of the fields as it starts.
func upstreamFault(fields string) error {
	server, err := options.NewKubeletServer()
	if err != nil {
		return err
	}
	var node kubelink.Config
	if err := json.Unmarshal([]byte(fields), &node.Kubelet); err != nil {
		return err
	}
	if err := overlay(server, node); err != nil {
		return err
	}
	server.FailCgroupV1, server.SingleProcessOOMKill = false, nil // these depend on the host
	if err := options.ValidateKubeletServer(server); err != nil {
		return err
	}
	_, err = eviction.ParseThresholdConfig(server.EnforceNodeAllocatable, server.EvictionHard, server.EvictionSoft,
		server.EvictionSoftGracePeriod, server.EvictionMinimumReclaim)
	return err
}

func TestConfigCheckAgreesWithTheKubelet(t *testing.T) {
	// The kubelet's validation lets values of these pass, on which it fails later, or which it ignores.
	stricter := strings.Fields(
		`clusterDNS configMapAndSecretChangeDetectionStrategy containerLogMaxSize cpuManagerPolicy
		cpuManagerReconcilePeriod eventBurst evictionPressureTransitionPeriod fileCheckFrequency healthzBindAddress
		httpCheckFrequency kubeAPIBurst kubeReserved maxOpenFiles maxPods memoryManagerPolicy nodeStatusReportFrequency
		nodeStatusUpdateFrequency qosReserved registryBurst reservedMemory runtimeRequestTimeout syncFrequency
		shutdownGracePeriodByPodPriority streamingConnectionIdleTimeout systemReserved tlsCipherSuites
		tlsCurvePreferences tlsMinVersion evictionMinimumReclaim`,
	)
	var root fieldSchema
	if err := json.Unmarshal(config.Schema(), &root); err != nil {
		t.Fatal(err)
	}
	compared := 0
	for name, s := range root.OneOf[1].Properties["kubelet"].Properties {
		for _, value := range s.probes() {
			fields := fmt.Sprintf("{%q:%s}", name, value)
			_, ours := config.Parse(
				"f",
				[]byte("apiVersion: keelson/v1\nkind: Cluster\nkubernetes:\n  kubelet: "+fields),
			)
			if strings.Contains(fmt.Sprint(ours), "the node sets this field itself") {
				break
			}
			compared++
			switch theirs := upstreamFault(fields); {
			case theirs != nil && ours == nil:
				t.Errorf("%s is taken, and the kubelet says: %v", fields, theirs)
			case theirs == nil && ours != nil && !slices.Contains(stricter, name):
				t.Errorf("the kubelet takes %s, which is refused: %v", fields, ours)
			}
		}
	}
	if compared < 500 {
		t.Errorf("only %d values were compared", compared)
	}
}
