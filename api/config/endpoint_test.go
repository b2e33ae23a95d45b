package config_test

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
)

func TestAnEndpointIsOnlyAHost(t *testing.T) {
	for endpoint, want := range map[string]string{
		"LB.example.":            "",
		"203.0.113.1":            "",
		"lb.example:6443":        "the ports are always",
		"https://lb.example":     "only a host name",
		"2001:db8::1":            "over IPv4",
		"127.0.0.1":              "cannot be a load balancer's",
		"localhost":              "cannot be a load balancer's",
		"10.96.0.1":              "in the cluster's range",
		"203.0.113.300":          "not an IP address",
		"*.example":              "neither a host name",
		strings.Repeat("a", 254): "neither a host name",
	} {
		f, err := config.Parse("f", []byte("apiVersion: keelson/v1\nkind: Cluster\nendpoint: '"+endpoint+"'\n"))
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", endpoint, err, want)
		}
		if err == nil && endpoint == "LB.example." {
			if f.SetDefaults(); f.Cluster.Endpoint != "lb.example" {
				t.Errorf("%s becomes %s", endpoint, f.Cluster.Endpoint)
			}
		}
	}
}

func TestSettingsThatNeedALANAreRefusedWhereThereIsNone(t *testing.T) {
	for field, k := range map[string]*config.Kubernetes{
		"virtualIP":         {VirtualIP: "192.0.2.9"},
		"loadBalancerCIDRs": {LoadBalancerCIDRs: []string{"192.0.2.240/28"}},
		"podNetwork":        {PodNetwork: config.PodNetworkRouted},
	} {
		for _, p := range []config.Platform{config.GCP, config.Azure, config.AWS, config.Hetzner} {
			err := k.CheckPlatform(p, true)
			if reason.Of(err) != reason.NoSharedLAN || !strings.Contains(err.Error(), field) {
				t.Errorf("%s on %s gives %v", field, p, err)
			}
			if err := k.CheckPlatform(p, false); (err == nil) != (field == "virtualIP") {
				t.Errorf("%s with a worker on %s gives %v", field, p, err)
			}
			if err := k.CheckPlatformChange(k, p, true); err != nil {
				t.Errorf("%s is in force already, and gives %v", field, err)
			}
		}
		for _, p := range []config.Platform{config.Metal, config.OpenStack, config.NoCloud} {
			if err := k.CheckPlatform(p, true); err != nil {
				t.Errorf("%s on %q gives %v", field, p, err)
			}
		}
	}
}
