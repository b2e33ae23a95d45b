package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// The sources of a [Rule] that are no address.
const (
	FromMembers = "members"
	FromPods    = "pods"
)

// ToServices is the destination of a [Forward] that stands for ClusterIPs. [FromPods] is one too.
const ToServices = "services"

const maxRules = 256

// Firewall opens more than the node itself needs.
type Firewall struct {
	// Up to 256 rules that let traffic reach the node, such as for pods on the host's network.
	Allow []Rule `json:"allow,omitzero"`
	// Up to 256 rules that let other machines route through the node, such as to pods or to Services.
	Forward []Forward `json:"forward,omitzero"`
	// Up to 64 namespaces whose pods may reach the cloud's metadata service, and so read the node's user data.
	MetadataNamespaces []string `json:"metadataNamespaces,omitzero"`
}

// A Forward lets traffic through the node.
type Forward struct {
	// Up to 64 addresses, ranges, `members` and `pods`. Leave it out to mean anywhere.
	From []string `json:"from,omitempty"`
	// Up to 64 addresses, ranges, `pods` and `services`, which stands for ClusterIPs.
	To []string `json:"to"`
}

// A Rule lets traffic in.
type Rule struct {
	// `tcp`, the default, `udp`, `sctp`, or `any`, which takes no ports.
	Protocol string `json:"protocol,omitempty"`
	// One port, or a range such as `8000-8099`.
	Ports string `json:"ports,omitempty"`
	// Up to 64 addresses, ranges (`192.0.2.0/24`, `192.0.2.10-192.0.2.20`), `members` and `pods`.
	// Leave it out to mean anywhere.
	From []string `json:"from,omitempty"`
}

// ParsePorts reads a port, or a range of them.
func ParsePorts(text string) (low, high uint16, err error) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, high, ok := portRange(strings.TrimSpace(first), strings.TrimSpace(last))
	if !ok {
		return 0, 0, fmt.Errorf("%q is neither a port nor a range such as 8000-8099", text)
	}
	return low, high, nil
}

func portRange(first, last string) (low, high uint16, ok bool) {
	from, err := strconv.ParseUint(first, 10, 16)
	if err != nil {
		return 0, 0, false
	}
	to, err := strconv.ParseUint(last, 10, 16)
	if err != nil {
		return 0, 0, false
	}
	return uint16(from), uint16(to), from != 0 && from <= to
}

// ParseSource reads an address, or a range with a prefix length. [ExpandRanges] makes those of a range with a dash.
func ParseSource(text string) (netip.Prefix, error) {
	if strings.Contains(text, "/") {
		return parseRange(text, anyLength())
	}
	address, err := parseAddress(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is not an address, a range, members or pods", text)
	}
	return netip.PrefixFrom(address, address.BitLen()), nil
}

func (f Firewall) check(fault faultFunc) {
	checkMetadataNamespaces(fault, f.MetadataNamespaces)
	if len(f.Allow) > maxRules {
		fault("allow", fmt.Errorf("has more than %d rules", maxRules))
	}
	for i, rule := range f.Allow {
		rule.check(fault.in(itemPath("allow", i)))
	}
	if len(f.Forward) > maxRules {
		fault("forward", fmt.Errorf("has more than %d rules", maxRules))
	}
	for i, rule := range f.Forward {
		rule.check(fault.in(itemPath("forward", i)))
	}
}

func (r Rule) check(fault faultFunc) {
	if r.Protocol != "" {
		fault("protocol", checkOneOf(r.Protocol, "tcp", "udp", "sctp", "any"))
	}
	if r.Protocol != "any" {
		_, _, err := ParsePorts(r.Ports)
		fault("ports", err)
	} else if r.Ports != "" {
		fault("ports", errors.New("the protocol any has no ports"))
	}
	checkSources(fault, r.From)
}

func (f Forward) check(fault faultFunc) {
	checkSources(fault, f.From)
	if len(f.To) == 0 {
		fault("to", errors.New("is missing; give pods, services, addresses or ranges"))
	}
	checkAddressList(fault, "to", f.To, FromPods, ToServices)
}

func checkSources(fault faultFunc, from []string) {
	checkAddressList(fault, "from", from, FromMembers, FromPods)
}

// checkAddressList checks a list of addresses, ranges and the given words.
func checkAddressList(fault faultFunc, field string, ends []string, words ...string) {
	fault(field, checkLength(len(ends)))
	for i, end := range ends {
		var err error
		switch {
		case slices.Contains(words, end):
		case isDashed(end):
			_, err = parseSpan(end, anyLength())
		case strings.Contains(end, "/"):
			_, err = ParseSource(end)
		default:
			if _, invalid := parseAddress(end); invalid != nil {
				err = fmt.Errorf("%q is not an address, a range, %s", end, strings.Join(words, " or "))
			}
		}
		fault(itemPath(field, i), err)
	}
}
