package config_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
)

func TestARangeExpandsToJustItsAddresses(t *testing.T) {
	for first := 220; first < 256; first++ {
		for last := first; last < 256; last++ {
			next := first
			written := fmt.Sprintf("255.255.255.%d-255.255.255.%d", first, last)
			for _, text := range config.ExpandRanges([]string{written}) {
				p := netip.MustParsePrefix(text)
				if p != p.Masked() || p.Addr() != netip.AddrFrom4([4]byte{255, 255, 255, byte(next)}) {
					t.Fatalf("%d-%d has %s", first, last, p)
				}
				next += 1 << (32 - p.Bits())
			}
			if next != last+1 {
				t.Fatalf("%d-%d ends before %d", first, last, next)
			}
		}
	}
	got := config.ExpandRanges([]string{"pods", "192.0.2.7", "2001:db8::1 - 2001:db8::3", "0.0.0.0-255.255.255.255"})
	if want := "pods 192.0.2.7 2001:db8::1/128 2001:db8::2/127 0.0.0.0/0"; strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRangesWithADashAreChecked(t *testing.T) {
	pool := func(fields string) string { return top + "kubernetes: {loadBalancerCIDRs: " + fields + "}\n" }
	const eleven = "[192.0.2.240-192.0.2.250]"
	const node = "---\n{apiVersion: keelson/v1, kind: Node, name: a, " +
		"network: {interfaces: [{match: {busPath: a}, addresses: [192.0.2.250/24]}]}}"
	expect(t, []example{
		{pool(eleven + ", virtualIP: 192.0.2.251"), ""},
		{pool(eleven + ", virtualIP: 192.0.2.250"), "overlaps the load balancers' range 192.0.2.240-192.0.2.250"},
		{pool(eleven) + node, "in the cluster's range 192.0.2.240-192.0.2.250"},
		{pool("[10.243.255.1-10.244.0.1]"), "within one /16"},
		{pool("[10.244.0.1-10.244.0.9]"), "overlaps the pod range"},
		{pool("[192.0.2.250-192.0.2.240]"), "the lower first"},
		{pool("[192.0.2.240-250]"), "two whole addresses"},
		{pool("['192.0.2.240-2001:db8::1']"), "two whole addresses"},
		{top + "kubernetes: {podCIDRs: [10.8.0.0-10.8.255.255]}", "with a prefix length here"},
		{top + "firewall: {allow: [{ports: 80, from: " + eleven + "}]}", ""},
		{top + "firewall: {allow: [{ports: 80, from: [192.0.2.9-192.0.2]}]}", "two whole addresses"},
	})
}

func TestALoadBalancerRangeThatIsNoneIsAFault(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.240":    "lacks a prefix length",
		"192.0.2.241/28": "has host bits set",
		"192.0.0.0/8":    "from /16 to /32",
		"lan/28":         "is not a range of addresses",
	} {
		_, err := config.Parse("c.yaml", []byte(top+"kubernetes: {loadBalancerCIDRs: ["+text+"]}"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", text, want, err)
		}
	}
}
