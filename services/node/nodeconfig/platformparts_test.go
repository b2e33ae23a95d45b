package nodeconfig

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestWhatOverridesThePlatformReachesItsNode(t *testing.T) {
	f := &config.File{Nodes: []config.Node{
		{Name: "some", ExternalAddresses: []string{"203.0.113.1"}},
		{Name: "none", ExternalAddresses: []string{}},
	}}
	f.Cluster.Labels = map[string]string{config.ZoneLabel: "z", "other": "x"}
	f.Cluster.Firewall.MetadataNamespaces = []string{"cloud"}
	f.SetDefaults()
	for name, want := range map[string]string{"some": "true [203.0.113.1]", "none": "true []", "unset": "false []"} {
		var a Assignment
		if err := json.Unmarshal(encode(Assign(f.Clone(), 1, Recipient{Name: name})), &a); err != nil {
			t.Fatal(err)
		}
		k := a.Kubernetes
		got := fmt.Sprint(k.ExternalAddresses != nil, k.ExternalAddresses, k.MetadataNamespaces, a.PlatformLabels)
		if got != want+" [cloud] map[topology.kubernetes.io/zone:z]" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
