package dns

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// outside is what one version of the settings says of names beyond the cluster's. Each has a cache of its own, so no
// answer outlives the settings that it was got with.
type outside struct {
	settings nodeconfig.DNS
	cache    *replyCache
}

// A route has the name servers of a domain, as address and port. The node's own are those of ".".
type route struct {
	domain  string
	servers []string
}

func (s *server) configure(settings nodeconfig.DNS) {
	if old := s.outside.Load(); old == nil || !reflect.DeepEqual(old.settings, settings) {
		s.outside.Store(&outside{settings: settings, cache: newReplyCache(s.metrics)})
	}
}

// routes returns every route in force.
func (s *server) routes() []route {
	all := []route{{domain: ".", servers: s.nameservers()}}
	for domain, servers := range s.outside.Load().settings.StubDomains {
		all = append(all, route{domain: domain + ".", servers: servers})
	}
	return all
}

// routeFor returns that of the longest stub domain that holds a name, or else that to the node's name servers.
func (o *outside) routeFor(name string, nameservers func() []string) route {
	name = strings.ToLower(name)
	for _, start := range dns.Split(name) {
		if servers, ok := o.settings.StubDomains[name[start:len(name)-1]]; ok {
			return route{domain: name[start:], servers: servers}
		}
	}
	return route{domain: ".", servers: nameservers()}
}

// answerFromHosts returns nil unless the request is for a static host, or for the name of one. A static host has no
// records but its addresses, so that a client does not get the real host's other family.
func (o *outside) answerFromHosts(r request) *dns.Msg {
	name := strings.ToLower(r.name)
	addresses, isHost := o.settings.StaticHosts[strings.TrimSuffix(name, ".")]
	records := addressRecords(r.name, r.kind, addresses)
	if r.kind == dns.TypePTR {
		if address, ok := reversed(name); ok {
			records = pointerRecords(r.name, o.hostsAt(address), ".")
		}
	}
	if !isHost && len(records) == 0 {
		return nil
	}
	return &dns.Msg{MsgHdr: dns.MsgHdr{Authoritative: true}, Answer: records}
}

func (o *outside) hostsAt(address netip.Addr) (names []string) {
	for name, addresses := range o.settings.StaticHosts {
		if slices.Contains(addresses, address) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
