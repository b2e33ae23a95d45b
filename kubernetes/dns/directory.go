package dns

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// A directory is what DNS needs of the cluster's objects at one moment. It is not changed once it is in use.
type directory struct {
	// Serial is when it was made.
	Serial uint32
	// Namespaces is nil while they are unknown. Every namespace is then taken to exist.
	Namespaces map[string]bool
	// Services and Slices are by NAME.NAMESPACE of the Service. There may be slices without one.
	Services map[string]service
	Slices   map[string][]slice

	indexOnce sync.Once
	// byAddress has names up to their namespace. It is made for the first reverse query, since there are few.
	byAddress map[netip.Addr][]string
}

// A service with neither an alias nor addresses is headless.
type service struct {
	// Alias is the external name.
	Alias     string   `json:",omitempty"`
	Addresses []string `json:",omitempty"`
	// Unlisted are addresses that only reverse queries know.
	Unlisted []string `json:",omitempty"`
	Ports    []port
}

// A slice holds the ready endpoints of an EndpointSlice.
type slice struct {
	Endpoints []endpoint
	Ports     []port
}

type endpoint struct {
	// Address is a name in a slice of the type FQDN.
	Address  string
	Hostname string `json:",omitempty"`
}

type port struct {
	Name     string `json:",omitempty"`
	Protocol corev1.Protocol
	Number   int32
}

// noPort is the number of a port that has none. It stands in for an empty list too, which still has addresses.
const noPort = -1

func orNoPort(ports []port) []port {
	if len(ports) == 0 {
		return []port{{Number: noPort}}
	}
	return ports
}

// newDirectory takes the address at which pods ask, which it gives to kube-dns.
func newDirectory(own netip.Addr, services []*corev1.Service, endpoints []*discoveryv1.EndpointSlice) *directory {
	d := &directory{Serial: uint32(time.Now().Unix()), Services: map[string]service{}, Slices: map[string][]slice{}}
	for _, s := range append([]*corev1.Service{KubeDNS()}, services...) { // The real one replaces it.
		entry := serviceOf(s)
		if isKubeDNS(s) {
			entry.Addresses, entry.Unlisted = []string{own.String()}, entry.Addresses
		}
		d.Services[s.Name+"."+s.Namespace] = entry
	}
	for _, s := range endpoints {
		if name := s.Labels[discoveryv1.LabelServiceName]; name != "" {
			key := name + "." + s.Namespace
			d.Slices[key] = append(d.Slices[key], sliceOf(s))
		}
	}
	return d
}

func (d *directory) setNamespaces(all []*corev1.Namespace) {
	d.Namespaces = map[string]bool{}
	for _, n := range all {
		d.Namespaces[n.Name] = true
	}
}

func (d *directory) hasNamespace(name string) bool {
	return name != "" && (d.Namespaces == nil || d.Namespaces[name])
}

func serviceOf(s *corev1.Service) service {
	if s.Spec.Type == corev1.ServiceTypeExternalName {
		return service{Alias: s.Spec.ExternalName}
	}
	var entry service
	if s.Spec.ClusterIP != corev1.ClusterIPNone {
		entry.Addresses = s.Spec.ClusterIPs
	}
	for _, p := range s.Spec.Ports {
		entry.Ports = append(entry.Ports, port{Name: p.Name, Protocol: p.Protocol, Number: p.Port})
	}
	entry.Ports = orNoPort(entry.Ports)
	return entry
}

func sliceOf(s *discoveryv1.EndpointSlice) slice {
	var entry slice
	for _, p := range s.Ports {
		entry.Ports = append(entry.Ports, port{
			Name:     ptr.Deref(p.Name, ""),
			Protocol: ptr.Deref(p.Protocol, ""),
			Number:   ptr.Deref(p.Port, noPort),
		})
	}
	entry.Ports = orNoPort(entry.Ports)
	for _, e := range s.Endpoints {
		if !ptr.Deref(e.Conditions.Ready, true) {
			continue
		}
		for _, address := range e.Addresses {
			entry.Endpoints = append(entry.Endpoints, endpoint{Address: address, Hostname: ptr.Deref(e.Hostname, "")})
		}
	}
	return entry
}

// label returns the endpoint's name under its Service. No label may end in a dash, as that of fd00:: would.
func (e endpoint) label() string {
	label := cmp.Or(e.Hostname, strings.ReplaceAll(strings.ReplaceAll(e.Address, ".", "-"), ":", "-"))
	if strings.HasSuffix(label, "-") {
		return label + "0"
	}
	return label
}

// namesOf returns the name of the Service that has an address, or else those of all endpoints that have it.
func (d *directory) namesOf(address netip.Addr) []string {
	d.indexOnce.Do(d.indexByAddress)
	return d.byAddress[address]
}

func (d *directory) indexByAddress() {
	d.byAddress = map[netip.Addr][]string{}
	for key, all := range d.Slices {
		if _, ok := dns.IsDomainName(key); !ok { // A label's value can be anything.
			continue
		}
		for _, s := range all {
			for _, e := range s.Endpoints {
				if address, ok := parseAddress(e.Address); ok {
					d.byAddress[address] = append(d.byAddress[address], e.label()+"."+key)
				}
			}
		}
	}
	for key, s := range d.Services {
		for _, text := range slices.Concat(s.Addresses, s.Unlisted) {
			if address, ok := parseAddress(text); ok {
				d.byAddress[address] = []string{key}
			}
		}
	}
}

func parseAddress(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(text)
	return address.Unmap(), err == nil && address.Zone() == ""
}
