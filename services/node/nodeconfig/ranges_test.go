package nodeconfig

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestANodeGetsRangesAsPrefixes(t *testing.T) {
	f, err := config.Parse("c.yaml", []byte(`apiVersion: keelson/v1
kind: Cluster
kubernetes: {loadBalancerCIDRs: [192.0.2.240-192.0.2.250]}
metrics: {token: a-token-for-the-scraper, from: [192.0.2.1-192.0.2.3]}
firewall: {allow: [{ports: 80, from: [pods, 192.0.2.4-192.0.2.7]}]}
httpProxy: {url: "http://proxy.example"}
`))
	if err != nil {
		t.Fatal(err)
	}
	f.SetDefaults()
	before := string(encode(f))
	a := Assign(f, 1, Recipient{Name: "a"})
	if got := fmt.Sprint(a.Kubernetes.LoadBalancerCIDRs); got != "[192.0.2.240/29 192.0.2.248/31 192.0.2.250/32]" {
		t.Errorf("the load balancers have %s", got)
	}
	want := "[{ 80 [pods 192.0.2.4/30]} { 30000-32767 []} { 7445 [members pods 192.0.2.1/32 192.0.2.2/31]}]"
	if got := fmt.Sprint(a.Firewall.Allow); got != want {
		t.Errorf("the rules are %s", got)
	}
	if strings.Contains(string(encode(a)), "-192.") || string(encode(f)) != before {
		t.Errorf("%s\nwas made of\n%s", encode(a), encode(f))
	}
}

func TestTheRangeOfNodePortsOpensNoComponentsPort(t *testing.T) {
	for nodePorts, want := range map[string]string{
		"7450-10249":  "[{ 7450-7452 []} { 7454-9152 []} { 9154-10248 []}]",
		"10257-20000": "[{ 10258-10258 []} { 10260-20000 []}]",
		"60000-65535": "[{ 60000-65535 []}]",
	} {
		if got := fmt.Sprint(healthCheckRules(nodePorts)); got != want {
			t.Errorf("%s opens %s", nodePorts, got)
		}
	}
}

// Were it otherwise, an upgrade would restart services, or change a node's network.
func TestTheLastReleasesSettingsAreWhatThisOneAssigns(t *testing.T) {
	saved, err := format.Load(filepath.Join("testdata", "released-settings.json"))
	if err != nil {
		t.Fatal(err)
	}
	saved.BootstrapConfig.SetDefaults()
	now := Assign(saved.BootstrapConfig, 0, Recipient{Name: "rack1-a", Controller: true})
	if !same(now, saved.Good) || now.Network.Interfaces[0].VLANs[0].ID != 8 {
		t.Errorf("%s\nbecame\n%s", encode(saved.Good), encode(now))
	}
}
