package config

import (
	"fmt"
	"net/netip"
	"strings"
)

// A span is the addresses from first to last, which are of one family.
type span struct{ first, last netip.Addr }

func spanOf(p netip.Prefix) span {
	raw := p.Addr().AsSlice()
	for bit := p.Bits(); bit < p.Addr().BitLen(); bit++ {
		raw[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(raw)
	return span{p.Masked().Addr(), last}
}

func (s span) contains(a netip.Addr) bool { return s.overlaps(span{a, a}) }

func (s span) overlaps(o span) bool {
	return s.first.Compare(o.last) <= 0 && o.first.Compare(s.last) <= 0
}

func (s span) String() string {
	if all := s.prefixes(); len(all) == 1 {
		return all[0].String()
	}
	return s.first.String() + "-" + s.last.String()
}

// prefixes returns the fewest that hold just these addresses.
func (s span) prefixes() (all []netip.Prefix) {
	for next := s.first; next.IsValid() && s.contains(next); {
		p := netip.PrefixFrom(next, next.BitLen())
		for p.Bits() > 0 {
			wider := netip.PrefixFrom(next, p.Bits()-1)
			if wider != wider.Masked() || !s.contains(spanOf(wider).last) {
				break
			}
			p = wider
		}
		all = append(all, p)
		next = spanOf(p).last.Next()
	}
	return all
}

// isDashed reports whether text sets out to be a range such as 192.0.2.240-192.0.2.250.
func isDashed(text string) bool {
	first, _, dashed := strings.Cut(text, "-")
	_, err := netip.ParseAddr(strings.TrimSpace(first))
	return dashed && err == nil
}

// readSpan takes a range with a prefix length or with a dash.
func readSpan(text string) (s span, ok bool) {
	if p, err := netip.ParsePrefix(text); err == nil {
		return spanOf(p), true
	}
	from, to, _ := strings.Cut(text, "-")
	first, err := parseAddress(strings.TrimSpace(from))
	if err != nil {
		return span{}, false
	}
	last, err := parseAddress(strings.TrimSpace(to))
	return span{first, last}, err == nil && first.Is4() == last.Is4() && !last.Less(first)
}

// parseSpan is [parseRange] where a range may be written with a dash too.
func parseSpan(text string, limits prefixLimits) (span, error) {
	if !isDashed(text) {
		p, err := parseRange(text, limits)
		if err != nil {
			return span{}, err
		}
		return spanOf(p), nil
	}
	s, ok := readSpan(text)
	if !ok {
		return span{}, fmt.Errorf(
			"%q is not two whole addresses, the lower first, such as 192.0.2.240-192.0.2.250", text)
	}
	shortest := limits.min6
	if s.first.Is4() {
		shortest = limits.min4
	}
	if !netip.PrefixFrom(s.first, shortest).Contains(s.last) {
		return span{}, fmt.Errorf("%s must lie within one /%d", s, shortest)
	}
	return s, nil
}

// ExpandRanges returns the list with each range such as 192.0.2.240-192.0.2.250 replaced by the prefixes
// that hold the same addresses. Other entries stay as they are.
func ExpandRanges(list []string) (expanded []string) {
	for _, text := range list {
		s, ok := readSpan(text)
		if !ok || !isDashed(text) {
			expanded = append(expanded, text)
			continue
		}
		for _, p := range s.prefixes() {
			expanded = append(expanded, p.String())
		}
	}
	return expanded
}

// RangeLists returns, by its path, each list that may hold a range with a dash. The caller can change f through them.
func (f *File) RangeLists() map[string]*[]string {
	lists := map[string]*[]string{
		"Cluster.kubernetes.loadBalancerCIDRs": &f.Cluster.Kubernetes.LoadBalancerCIDRs,
		"Cluster.metrics.from":                 &f.Cluster.Metrics.From,
	}
	for _, l := range f.layers() {
		for i := range l.Firewall.Allow {
			lists[itemPath(l.path+".firewall.allow", i)+".from"] = &l.Firewall.Allow[i].From
		}
		for i := range l.Firewall.Forward {
			lists[itemPath(l.path+".firewall.forward", i)+".from"] = &l.Firewall.Forward[i].From
			lists[itemPath(l.path+".firewall.forward", i)+".to"] = &l.Firewall.Forward[i].To
		}
	}
	return lists
}
