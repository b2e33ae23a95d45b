package sysctl

import "testing"

func TestDotsSeparateANamesPartsUnlessItHasSlashes(t *testing.T) {
	for name, want := range map[string]string{
		"net.ipv4.ip_forward":            "/proc/sys/net/ipv4/ip_forward",
		"net/ipv4/conf/eth0.8/rp_filter": "/proc/sys/net/ipv4/conf/eth0.8/rp_filter",
	} {
		if got := path(name); got != want {
			t.Errorf("%s is at %s, want %s", name, got, want)
		}
	}
}
