package dns

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

const (
	// nameserverLabels precede the zone in the name that its SOA record gives.
	nameserverLabels = "ns.dns."
	// schemaVersion is that of Kubernetes' DNS specification.
	schemaVersion = "1.1.0"
	// maxChain and maxAliases limit the aliases that one query follows: in a row, and in all.
	maxChain, maxAliases = 11, 32
)

// A lookup answers one request from the directory.
type lookup struct {
	request
	server    *server
	directory *directory
	// zone is the cluster's domain or a reverse zone, in the case that the request has.
	zone  string
	reply *dns.Msg
}

// answerFromCluster returns nil for a request that is not the cluster's to answer.
func (s *server) answerFromCluster(r request) *dns.Msg {
	zones := []string{s.origin, reverse4, reverse6}
	i := slices.IndexFunc(zones, func(zone string) bool { return dns.IsSubDomain(zone, r.name) })
	if i < 0 {
		return nil
	}
	isOurs, d := i == 0, s.directory.Load()
	switch {
	case r.kind == dns.TypeAXFR || r.kind == dns.TypeIXFR:
		return failure(dns.RcodeRefused)
	case d == nil && isOurs: // A denial would be believed.
		return failure(dns.RcodeServerFailure)
	case d == nil:
		return nil
	}
	l := lookup{request: r, server: s, directory: d, zone: r.name[len(r.name)-len(zones[i]):], reply: new(dns.Msg)}
	if exists := l.fill(); !exists {
		if !isOurs {
			return nil
		}
		l.reply.Rcode = dns.RcodeNameError
	}
	if len(l.reply.Answer) == 0 {
		l.reply.Ns = []dns.RR{soaRecord(l.zone, d.Serial)}
	}
	l.reply.Authoritative = true
	setTTL(l.reply, lifetime(l.reply))
	return l.reply
}

// fill puts the records into the reply, and reports whether the name exists. For some types CoreDNS says that it does
// not where for others it does, and so does this.
func (l lookup) fill() (exists bool) {
	lower := strings.ToLower(l.name)
	targets, exists := l.find(lower)
	switch l.kind {
	case dns.TypeA, dns.TypeAAAA:
		l.reply.Answer = l.addresses(l.name, targets, nil)
	case dns.TypeSRV:
		l.reply.Answer, l.reply.Extra = serviceRecords(l.name, l.zone, targets)
	case dns.TypeCNAME:
		if len(targets) > 0 && targets[0].alias != "" {
			l.reply.Answer = []dns.RR{aliasRecord(l.name, targets[0].alias)}
		}
	case dns.TypePTR:
		if address, ok := reversed(lower); ok {
			l.reply.Answer = pointerRecords(l.name, l.directory.namesOf(address), ".svc."+l.server.origin)
			return len(l.reply.Answer) > 0
		}
		return exists && !l.isNameserver(lower)
	case dns.TypeTXT:
		if strings.EqualFold(l.name, "dns-version."+l.zone) {
			l.reply.Answer = []dns.RR{&dns.TXT{Hdr: header(l.name, dns.TypeTXT), Txt: []string{schemaVersion}}}
			return true
		}
		return len(targets) > 0 && !l.isNameserver(lower)
	case dns.TypeSOA:
		if l.name == l.zone {
			l.reply.Answer = []dns.RR{soaRecord(l.zone, l.directory.Serial)}
		}
		return true
	case dns.TypeNS:
		if lower == l.zone {
			host := kubeDNS + ".kube-system.svc." + l.zone
			l.reply.Answer = []dns.RR{&dns.NS{Hdr: header(l.name, dns.TypeNS), Ns: host}}
			l.reply.Extra = []dns.RR{addressRecord(host, l.server.own)}
		}
	}
	return exists
}

func (l lookup) isNameserver(lower string) bool {
	return strings.HasPrefix(lower, nameserverLabels+l.zone)
}

// find takes a name of the zone, in lower case.
func (l lookup) find(lower string) (targets []target, exists bool) {
	if l.isNameserver(lower) {
		return []target{{address: l.server.own, port: noPort}}, true
	}
	labels := dns.SplitDomainName(lower)
	labels = labels[:len(labels)-dns.CountLabel(l.zone)]
	if len(labels) > 1 && !strings.EqualFold(l.zone, l.server.origin) { // A reverse zone has no Services or pods.
		return nil, false
	}
	return l.directory.find(labels)
}

// addresses returns a name's records of the type that is asked for. chain has the aliases that led to the name.
func (l lookup) addresses(name string, targets []target, chain []string) (records []dns.RR) {
	var own []netip.Addr
	var aliases []string
	for _, t := range targets {
		if t.alias == "" {
			own = append(own, t.address)
		} else {
			aliases = append(aliases, t.alias)
		}
	}
	for _, alias := range unique(aliases) {
		records = append(records, l.follow(name, alias, chain)...)
	}
	return append(records, addressRecords(name, l.kind, own)...)
}

// follow returns an alias and the records that it leads to. One that leads nowhere within the cluster is left out.
func (l lookup) follow(name, alias string, chain []string) []dns.RR {
	loops := dns.IsSubDomain(name, alias) || slices.Contains(chain, alias)
	if loops || len(chain) >= maxChain || *l.aliases >= maxAliases {
		return nil
	}
	*l.aliases++
	records := []dns.RR{aliasRecord(name, alias)}
	if !dns.IsSubDomain(l.zone, alias) {
		next := l.request
		next.name, next.class = alias, dns.ClassINET
		outside := l.server.resolve(next)
		l.reply.Truncated = l.reply.Truncated || outside.Truncated
		return append(records, outside.Answer...)
	}
	targets, _ := l.find(strings.ToLower(alias))
	found := l.addresses(alias, targets, append(slices.Clip(chain), alias))
	if len(found) == 0 {
		return nil
	}
	return append(records, found...)
}
