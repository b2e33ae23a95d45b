package nodeconfig

import (
	"net/netip"

	"github.com/keelson-os/keelson/api/config"
)

// DNS holds the settings of cluster DNS, which takes a change while it runs. Names are in lower case, with no last dot.
type DNS struct {
	// StubDomains has each domain's name servers, as address and port.
	StubDomains map[string][]string     `json:"stubDomains,omitempty"`
	StaticHosts map[string][]netip.Addr `json:"staticHosts,omitempty"`
}

// assignDNS takes settings that have been checked.
func assignDNS(k config.Kubernetes) DNS {
	var assigned DNS
	if len(k.StubDomains)+len(k.StaticHosts) > 0 {
		assigned = DNS{StubDomains: map[string][]string{}, StaticHosts: map[string][]netip.Addr{}}
	}
	for domain, servers := range k.StubDomains {
		for _, text := range servers {
			server, _ := config.ParseNameserver(text)
			assigned.StubDomains[domain] = append(assigned.StubDomains[domain], server.String())
		}
	}
	for name, addresses := range k.StaticHosts {
		for _, text := range addresses {
			address, _ := netip.ParseAddr(text)
			assigned.StaticHosts[name] = append(assigned.StaticHosts[name], address)
		}
	}
	return assigned
}
