package dns

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

const ttl = 5

// A zone holds the cluster's records by name, as Kubernetes' DNS specification
// 1.1.0 lays them out. A name that only has names below it maps to none.
type zone map[string][]dns.RR

func header(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func soa(origin string) dns.RR {
	return &dns.SOA{
		Hdr:     header(origin, dns.TypeSOA),
		Ns:      "ns.dns." + origin,
		Mbox:    "hostmaster." + origin,
		Serial:  1,
		Refresh: 7200,
		Retry:   1800,
		Expire:  86400,
		Minttl:  ttl,
	}
}

func (z zone) add(record dns.RR) {
	name := record.Header().Name
	if slices.ContainsFunc(z[name], func(r dns.RR) bool { return dns.IsDuplicate(r, record) }) {
		return
	}
	z[name] = append(z[name], record)
}

// withParents adds the names between each name and the origin.
func (z zone) withParents(origin string) zone {
	for _, name := range slices.Collect(maps.Keys(z)) {
		for strings.HasSuffix(name, "."+origin) {
			_, name, _ = strings.Cut(name, ".")
			if _, ok := z[name]; !ok {
				z[name] = nil
			}
		}
	}
	return z
}

func addressRecord(name string, addr netip.Addr) dns.RR {
	if addr.Is4() {
		return &dns.A{Hdr: header(name, dns.TypeA), A: addr.AsSlice()}
	}
	return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: addr.AsSlice()}
}

// addHost adds an address under each name, and its reverse under the first.
func (z zone) addHost(address string, names ...string) {
	addr, err := netip.ParseAddr(address)
	if err != nil {
		return
	}
	reverse, err := dns.ReverseAddr(address)
	if err != nil {
		return
	}
	z.add(&dns.PTR{Hdr: header(reverse, dns.TypePTR), Ptr: names[0]})
	for _, name := range names {
		z.add(addressRecord(name, addr))
	}
}

func (z zone) addPort(service, target, name string, protocol corev1.Protocol, port int32) {
	owners := []string{service}
	if name != "" {
		owners = append(owners, "_"+name+"._"+strings.ToLower(string(protocol))+"."+service)
	}
	for _, owner := range owners {
		z.add(&dns.SRV{Hdr: header(owner, dns.TypeSRV), Weight: 100, Port: uint16(port), Target: target})
	}
}

func buildZone(origin string, services []*corev1.Service, endpoints []*discoveryv1.EndpointSlice) zone {
	z := zone{}
	z.add(soa(origin))
	z.add(&dns.TXT{Hdr: header("dns-version."+origin, dns.TypeTXT), Txt: []string{"1.1.0"}})
	headless := map[string]bool{}
	for _, s := range services {
		name := s.Name + "." + s.Namespace + ".svc." + origin
		switch {
		case s.Spec.Type == corev1.ServiceTypeExternalName:
			if _, ok := dns.IsDomainName(s.Spec.ExternalName); ok {
				z.add(&dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: dns.Fqdn(s.Spec.ExternalName)})
			}
		case s.Spec.ClusterIP == corev1.ClusterIPNone:
			headless[name] = true
		default:
			for _, ip := range s.Spec.ClusterIPs {
				z.addHost(ip, name)
			}
			for _, p := range s.Spec.Ports {
				z.addPort(name, name, p.Name, p.Protocol, p.Port)
			}
		}
	}
	for _, slice := range endpoints {
		name := slice.Labels[discoveryv1.LabelServiceName] + "." + slice.Namespace + ".svc." + origin
		if headless[name] {
			z.addEndpoints(name, slice)
		}
	}
	return z.withParents(origin)
}

func (z zone) addEndpoints(service string, slice *discoveryv1.EndpointSlice) {
	for _, e := range slice.Endpoints {
		if len(e.Addresses) == 0 || !ptr.Deref(e.Conditions.Ready, true) {
			continue
		}
		dashed := strings.NewReplacer(".", "-", ":", "-").Replace(e.Addresses[0])
		host := cmp.Or(ptr.Deref(e.Hostname, ""), dashed) + "." + service
		z.addHost(e.Addresses[0], host, service)
		for _, p := range slice.Ports {
			if p.Port != nil {
				z.addPort(service, host, ptr.Deref(p.Name, ""), ptr.Deref(p.Protocol, corev1.ProtocolTCP), *p.Port)
			}
		}
	}
}

// lookup also answers for A-B-C-D.NAMESPACE.pod, which spells its own address.
func (z zone) lookup(origin, name string) (records []dns.RR, exists bool) {
	if rest, ok := strings.CutSuffix(name, ".pod."+origin); ok && strings.Count(rest, ".") == 1 {
		dashed, _, _ := strings.Cut(rest, ".")
		for _, separator := range []string{".", ":"} {
			if addr, err := netip.ParseAddr(strings.ReplaceAll(dashed, "-", separator)); err == nil {
				return []dns.RR{addressRecord(name, addr)}, true
			}
		}
	}
	records, exists = z[name]
	return records, exists
}

// text returns the zone as a master file.
func (z zone) text() (out []byte) {
	for _, records := range z {
		for _, r := range records {
			out = fmt.Appendln(out, r)
		}
	}
	return out
}

func parseZone(origin string, text []byte) (zone, error) {
	z, parser := zone{}, dns.NewZoneParser(bytes.NewReader(text), "", "")
	for r, ok := parser.Next(); ok; r, ok = parser.Next() {
		z.add(r)
	}
	return z.withParents(origin), parser.Err()
}
