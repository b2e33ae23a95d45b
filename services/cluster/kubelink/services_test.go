package kubelink

import (
	"net/netip"
	"regexp"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func TestEveryServiceHasADescriptionOfOneLine(t *testing.T) {
	line := regexp.MustCompile(`^[A-Z].{1,62}[^.]$`)
	for _, s := range Services() {
		if !line.MatchString(s.Description) {
			t.Errorf("%s is described as %q", s.Name, s.Description)
		}
	}
}

func TestWhichServicesAreOff(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Config)
		want   []string
	}{
		"everything is on": {func(*Config) {}, nil},
		"a worker": {
			func(c *Config) { c.ControlPlane = nil },
			[]string{APIServer, Scheduler, ControllerManager, ActiveController, Addons},
		},
		"no proxy":          {func(c *Config) { c.Proxy = false }, []string{Proxy}},
		"no DNS":            {func(c *Config) { c.DNS = false }, []string{DNS}},
		"another CNI":       {func(c *Config) { c.PodNetwork = false }, []string{Policy}},
		"no load balancers": {func(c *Config) { c.LoadBalancerRanges = nil }, []string{Announcer}},
	} {
		config := Config{PodNetwork: true, Proxy: true, DNS: true}
		config.ControlPlane = &nodeconfig.ControlPlane{}
		config.LoadBalancerRanges = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/28")}
		c.change(&config)
		var off []string
		for _, s := range Services() {
			if config.Off(s.Name) != "" {
				off = append(off, s.Name)
			}
		}
		if !slices.Equal(off, c.want) {
			t.Errorf("%s: %v are off, want %v", name, off, c.want)
		}
	}
}
