package dns

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
)

// The zones of reverse queries.
const (
	reverse4 = "in-addr.arpa."
	reverse6 = "ip6.arpa."
)

// A target is one thing that a name stands for: an address with a port, or an alias.
type target struct {
	address netip.Addr
	port    int32
	// name is the address's own, without the zone.
	name  string
	alias string
}

// newTarget reports false for a host that is neither an address nor fit to be a name.
func newTarget(host, name string, port int32) (target, bool) {
	if address, ok := parseAddress(host); ok {
		return target{address: address, port: port, name: name}, true
	}
	_, ok := dns.IsDomainName(host)
	return target{alias: dns.Fqdn(host)}, ok
}

// find takes the labels before the cluster's domain, in lower case. These are the names that can exist:
//
//	[ENDPOINT | _PORT._PROTOCOL].SERVICE.NAMESPACE.svc
//	A-B-C-D.NAMESPACE.pod
//
// Their parents exist too, without targets.
func (d *directory) find(labels []string) (targets []target, exists bool) {
	const maxLabels = 5
	if len(labels) == 0 {
		return nil, true
	}
	fromRight := func(i int) string { return labels[len(labels)-1-i] }
	kind := fromRight(0)
	switch {
	case kind != "svc" && kind != "pod", len(labels) > maxLabels:
		return nil, false
	case len(labels) == 1:
		return nil, true
	case !d.hasNamespace(fromRight(1)):
		return nil, false
	case len(labels) == 2:
		return nil, true
	case kind == "pod":
		targets = podTargets(fromRight(2), fromRight(1))
	default:
		targets = d.serviceTargets(fromRight(2)+"."+fromRight(1), filterOf(labels[:len(labels)-3]))
	}
	return targets, len(targets) > 0
}

// podTargets reads the address that a label spells. Whether a pod has it does not matter.
func podTargets(label, namespace string) []target {
	for _, separator := range []string{".", ":"} {
		if address, ok := parseAddress(strings.ReplaceAll(label, "-", separator)); ok {
			return []target{{address: address, name: label + "." + namespace + ".pod."}}
		}
	}
	return nil
}

// A filter picks among a Service's targets. An empty field picks all.
type filter struct{ endpoint, port, protocol string }

func filterOf(labels []string) filter {
	switch len(labels) {
	case 1:
		return filter{endpoint: labels[0]}
	case 2:
		return filter{port: strings.TrimPrefix(labels[0], "_"), protocol: strings.TrimPrefix(labels[1], "_")}
	}
	return filter{}
}

func (f filter) appendTargets(targets []target, host, name string, ports []port) []target {
	for _, p := range ports {
		if f.port != "" && f.port != p.Name || f.protocol != "" && !strings.EqualFold(f.protocol, string(p.Protocol)) {
			continue
		}
		if t, ok := newTarget(host, name, p.Number); ok {
			targets = append(targets, t)
		}
	}
	return targets
}

func (d *directory) serviceTargets(key string, f filter) (targets []target) {
	s, exists := d.Services[key]
	name := key + ".svc."
	switch {
	case !exists:
	case s.Alias != "":
		if t, ok := newTarget(s.Alias, name, noPort); ok && t.alias != "" && f == (filter{}) {
			targets = append(targets, t)
		}
	case len(s.Addresses) > 0 && f.endpoint == "":
		for _, address := range s.Addresses {
			targets = f.appendTargets(targets, address, name, s.Ports)
		}
	default:
		for _, slice := range d.Slices[key] {
			for _, e := range slice.Endpoints {
				if label := e.label(); f.endpoint == "" || f.endpoint == label {
					targets = f.appendTargets(targets, e.Address, label+"."+name, slice.Ports)
				}
			}
		}
	}
	return targets
}

// reversed returns the address that a name in lower case stands for in a reverse zone, if it names a whole one.
func reversed(name string) (netip.Addr, bool) {
	labels := dns.SplitDomainName(name)
	slices.Reverse(labels)
	var text string
	switch {
	case len(labels) == 2+4 && strings.HasSuffix(name, "."+reverse4):
		text = strings.Join(labels[2:], ".")
	case len(labels) == 2+32 && strings.HasSuffix(name, "."+reverse6):
		var groups []string
		for digits := range slices.Chunk(labels[2:], 4) {
			groups = append(groups, strings.Join(digits, ""))
		}
		text = strings.Join(groups, ":")
	}
	return parseAddress(text)
}
