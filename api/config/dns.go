package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// The limits of [Kubernetes.StubDomains] and [Kubernetes.StaticHosts].
const (
	maxStubDomains   = 64
	maxStubServers   = 3
	maxStaticHosts   = 1000
	maxHostAddresses = 16
	// maxStubDomain leaves room for the labels of a probe for loops.
	maxStubDomain = 200
)

// ParseNameserver reads an entry of [Kubernetes.StubDomains]: an address, with a port unless that is 53.
func ParseNameserver(text string) (netip.AddrPort, error) {
	server, err := netip.ParseAddrPort(text)
	if address, bare := netip.ParseAddr(text); bare == nil {
		server, err = netip.AddrPortFrom(address, 53), nil
	}
	address := server.Addr()
	switch {
	case err != nil || server.Port() == 0 || address.Zone() != "" || address.Is4In6():
		const format = "%q is not an IP address with an optional port, such as 192.0.2.53 or [2001:db8::53]:5353"
		return netip.AddrPort{}, fmt.Errorf(format, text)
	case address.IsUnspecified() || address.IsMulticast():
		return netip.AddrPort{}, fmt.Errorf("%s is not the address of one server", address)
	}
	return server, nil
}

// canonicalKeys writes domain names in their usual way. One that would collide stays, for the checks to refuse.
func canonicalKeys(names map[string][]string) {
	for _, name := range sortedKeys(names) {
		canonical := canonicalDomain(name)
		if _, taken := names[canonical]; !taken && canonical != "" {
			names[canonical] = names[name]
			delete(names, name)
		}
	}
}

func (k *Kubernetes) checkDNS(fault faultFunc) {
	k.checkNames(fault, "stubDomains", k.StubDomains, maxStubDomains, maxStubServers)
	for _, domain := range sortedKeys(k.StubDomains) {
		path := "stubDomains." + domain
		if len(domain) > maxStubDomain {
			fault(path, fmt.Errorf("the name has more than %d characters", maxStubDomain))
		}
		for i, text := range k.StubDomains[domain] {
			fault(itemPath(path, i), checkStubServer(text))
		}
	}
	k.checkNames(fault, "staticHosts", k.StaticHosts, maxStaticHosts, maxHostAddresses)
	for _, name := range sortedKeys(k.StaticHosts) {
		if _, err := parseAddress(name); err == nil {
			fault("staticHosts."+name, errors.New("the name comes first, and then the list of its addresses"))
			continue
		}
		for i, text := range k.StaticHosts[name] {
			_, err := parseAddress(text)
			fault(itemPath("staticHosts."+name, i), err)
		}
	}
}

// checkNames checks all of a field but the text of its addresses.
func (k *Kubernetes) checkNames(fault faultFunc, field string, names map[string][]string, maxNames, maxEach int) {
	if len(names) > 0 && k.DNS != nil && !*k.DNS {
		fault(field, errors.New("it would have no effect, since dns is false"))
	}
	if len(names) > maxNames {
		fault(field, fmt.Errorf("has %d names, and may have %d", len(names), maxNames))
	}
	for _, name := range sortedKeys(names) {
		path, canonical := field+"."+name, canonicalDomain(name)
		_, isTaken := names[canonical]
		switch count := len(names[name]); {
		case canonical == "":
			fault(path, errors.New("it must name a domain; network.nameservers sets the servers for all other names"))
		case strings.Contains(name, "*"):
			fault(path, errors.New("wildcards are not supported; a static host is one name, "+
				"and a stub domain covers all names below it"))
		case isTaken && canonical != name:
			fault(path, fmt.Errorf("it is the same name as %s", canonical))
		case strings.HasSuffix("."+name, "."+k.ClusterDomain):
			fault(path, fmt.Errorf("names in %s are the cluster's own; make a Service for it", k.ClusterDomain))
		case count == 0 || count > maxEach:
			fault(path, fmt.Errorf("has %d addresses, and must have from 1 to %d", count, maxEach))
		default:
			fault(path, checkDomain(name))
		}
	}
}

func checkStubServer(text string) error {
	server, err := ParseNameserver(text)
	if slices.Contains([]string{"169.254.20.10:53", "[fd6b:6565:6c73::10]:53"}, server.String()) {
		return fmt.Errorf("%s is cluster DNS itself", text)
	}
	return err
}
