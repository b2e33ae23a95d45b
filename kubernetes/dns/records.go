package dns

import (
	"net/netip"
	"slices"

	"github.com/miekg/dns"
)

// Every record of a reply has the same TTL, which is between these, in seconds.
const (
	minTTL = 5
	maxTTL = 30
)

func header(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: maxTTL}
}

func addressRecord(name string, address netip.Addr) dns.RR {
	if address.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: address.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: address.AsSlice()}
}

// addressRecords returns those that are of one type, each once.
func addressRecords(name string, kind uint16, addresses []netip.Addr) (records []dns.RR) {
	for _, address := range unique(addresses) {
		if kind == dns.TypeA && address.Is4() || kind == dns.TypeAAAA && address.Is6() {
			records = append(records, addressRecord(name, address))
		}
	}
	return records
}

func aliasRecord(name, alias string) dns.RR {
	return &dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: alias}
}

func pointerRecords(name string, hosts []string, suffix string) (records []dns.RR) {
	for _, host := range unique(hosts) {
		records = append(records, &dns.PTR{Hdr: header(name, dns.TypePTR), Ptr: host + suffix})
	}
	return records
}

func soaRecord(zone string, serial uint32) dns.RR {
	return &dns.SOA{
		Hdr:     header(zone, dns.TypeSOA),
		Ns:      nameserverLabels + zone,
		Mbox:    "hostmaster." + zone,
		Serial:  serial,
		Refresh: 7200,
		Retry:   1800,
		Expire:  86400,
		Minttl:  maxTTL,
	}
}

// serviceRecords returns SRV records that share the weight, and the addresses of the hosts that they name.
func serviceRecords(name, zone string, targets []target) (records, addresses []dns.RR) {
	targets = slices.DeleteFunc(targets, func(t target) bool { return t.alias != "" })
	var hosts, ports []target
	for _, t := range targets {
		if t.port != noPort {
			hosts = append(hosts, target{name: t.name, address: t.address})
			ports = append(ports, target{name: t.name, port: t.port})
		}
	}
	for _, t := range unique(ports) {
		records = append(records, &dns.SRV{
			Hdr:    header(name, dns.TypeSRV),
			Weight: uint16(max(100/len(targets), 1)),
			Port:   uint16(t.port),
			Target: t.name + zone,
		})
	}
	for _, t := range unique(hosts) {
		addresses = append(addresses, addressRecord(t.name+zone, t.address))
	}
	return records, addresses
}

// unique returns the first of each value, in order.
func unique[T comparable](all []T) (kept []T) {
	seen := map[T]bool{}
	for _, value := range all {
		if !seen[value] {
			seen[value] = true
			kept = append(kept, value)
		}
	}
	return kept
}

func holds(records []dns.RR, kind uint16) bool {
	return slices.ContainsFunc(records, func(r dns.RR) bool { return r.Header().Rrtype == kind })
}

// lifetime returns the TTL for all of a reply's records. It is short for anything but an answer or a denial.
func lifetime(reply *dns.Msg) uint32 {
	answers := reply.Rcode == dns.RcodeSuccess && (len(reply.Answer) > 0 || holds(reply.Ns, dns.TypeSOA))
	denies := reply.Rcode == dns.RcodeNameError && len(reply.Answer) == 0
	if !answers && !denies {
		return minTTL
	}
	ttl := uint32(maxTTL)
	for _, r := range slices.Concat(reply.Answer, reply.Ns, reply.Extra) {
		ttl = min(ttl, r.Header().Ttl)
	}
	return max(ttl, minTTL)
}

// setTTL takes a reply that has no OPT record.
func setTTL(reply *dns.Msg, ttl uint32) {
	for _, r := range slices.Concat(reply.Answer, reply.Ns, reply.Extra) {
		r.Header().Ttl = ttl
	}
}
