package platform_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/platform/platformtest"
)

func TestHetznersDedicatedServersAreBareMetal(t *testing.T) {
	m := platform.Machine{SMBIOS: platformtest.Hetzner(platformtest.Example(nil)).SMBIOS}
	if !(platform.Hetzner{}).Detect(t.Context(), m) {
		t.Error("a cloud server was not detected")
	}
	m.SMBIOS.Product = ""
	if (platform.Hetzner{}).Detect(t.Context(), m) {
		t.Error("a dedicated server was detected")
	}
}

func TestHetznerDescribesAServerAsItsCloudControllerDoes(t *testing.T) {
	for datacenter, zone := range map[string]string{"fsn1-dc14": "fsn1-dc14", "nbg1-dc4": "nbg1-dc3", "new1": "new1"} {
		vm := platformtest.Example(nil)
		vm.Name = "007" // which YAML would take for a number
		s := platformtest.Hetzner(vm)
		s.Datacenter = datacenter
		got, err := platform.Hetzner{}.Describe(t.Context(), s.Machine(t))
		got.Network = config.Network{}
		want := platform.Instance{
			Platform:    config.Hetzner,
			Name:        "007",
			ProviderID:  "hcloud://4711",
			Region:      datacenter[:4],
			Zone:        zone,
			External:    []netip.Addr{vm.External, s.IPv6.Addr()},
			TimeServers: []string{"ntp1.hetzner.de", "ntp2.hetzner.com", "ntp3.hetzner.net"},
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%v\n got %+v\nwant %+v", err, got, want)
		}
	}
}

func hetznerNetworkOf(instance platform.Instance) string {
	var words []string
	for _, nic := range instance.Network.Interfaces {
		words = append(words, nic.Match.String(), fmt.Sprint("dhcp=", nic.UsesDHCP()), strings.Join(nic.Addresses, " "))
		if nic.Gateway != "" {
			words = append(words, "default>"+nic.Gateway)
		}
		for _, route := range nic.Routes {
			words = append(words, strings.Replace(route.To, "::/0", "default", 1)+">"+route.Via)
		}
	}
	words = append(words, fmt.Sprint(instance.Network.Nameservers, instance.External))
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestHetznerAddsWhatDHCPLeavesOut(t *testing.T) {
	const (
		public  = "52:54:00:4b:00:0a dhcp=true "
		ipv6    = "2001:db8:4711::1/64 default>fe80::1 "
		pinned  = "169.254.169.254/32>172.31.1.1 "
		private = "86:00:00:2a:7d:e1 dhcp=true default>10.1.0.1 "
	)
	for name, c := range map[string]struct {
		noIPv4, noIPv6 bool
		private        []int
		want           string
	}{
		"both families": {want: public + ipv6 + "[] [203.0.113.10 2001:db8:4711::1]"},
		"IPv4 and a private network": {
			noIPv6: true, private: []int{1}, want: public + pinned + "[] [203.0.113.10]",
		},
		"IPv6 and a private network": {
			noIPv4: true, private: []int{1},
			want: public + ipv6 + pinned + private + "[2a01:4ff:ff00::add:1 2a01:4ff:ff00::add:2] [2001:db8:4711::1]",
		},
		"only private networks": {
			noIPv4: true, noIPv6: true, private: []int{2, 1}, want: private + "[185.12.64.1 185.12.64.2] []",
		},
	} {
		vm := platformtest.Example(nil)
		if c.noIPv4 {
			vm.External = netip.Addr{}
		}
		s := platformtest.Hetzner(vm)
		s.Private = c.private
		if c.noIPv6 {
			s.IPv6 = netip.Prefix{}
		}
		instance, err := platform.Hetzner{}.Describe(t.Context(), s.Machine(t))
		if got := hetznerNetworkOf(instance); err != nil || got != c.want {
			t.Errorf("%s: %v\n got %s\nwant %s", name, err, got, c.want)
		}
	}
}

func TestHetznerGivesUserDataByEitherAddress(t *testing.T) {
	s := platformtest.Hetzner(platformtest.Example([]byte("a seed\n")))
	for _, address := range []string{platformtest.Metadata, "[fe80::a9fe:a9fe%eth0]:80"} {
		only := platformtest.StandIn{Servers: map[string]http.Handler{address: s.Servers[platformtest.Metadata]}}
		if got, err := (platform.Hetzner{}).UserData(t.Context(), only.Machine(t)); string(got) != "a seed\n" {
			t.Errorf("at %s: got %q and %v", address, got, err)
		}
	}
	_, err := platform.Hetzner{}.UserData(t.Context(), platformtest.Hetzner(platformtest.Example(nil)).Machine(t))
	if !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with none: %v", err)
	}
	_, err = platform.Hetzner{}.UserData(t.Context(), platformtest.StandIn{}.Machine(t))
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no service: %v", err)
	}
}

func TestHetznersBadAnswersAreErrorsButABadNetworkConfigOnlyAWarning(t *testing.T) {
	describe := func(metadata, private string) (platform.Instance, error) {
		answers := map[string]string{"/hetzner/v1/metadata": metadata, "/hetzner/v1/metadata/private-networks": private}
		serve := func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, answers[r.URL.Path]) }
		s := platformtest.StandIn{Servers: map[string]http.Handler{platformtest.Metadata: http.HandlerFunc(serve)}}
		return platform.Hetzner{}.Describe(t.Context(), s.Machine(t))
	}
	const good = "hostname: a\ninstance-id: 1\n"
	for _, c := range [][2]string{
		{"", "[]"}, {"<html>", "[]"}, {"hostname: a", "[]"}, {"instance-id: [", "[]"},
		{good, "down"}, {good, "- ip: x"},
	} {
		if got, err := describe(c[0], c[1]); err == nil || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q: got %+v and %v", c, got, err)
		}
	}
	got, err := describe(good+"network-config: {version: 9}", "[]")
	if err != nil || len(got.Ignored) != 1 || !got.NetworkUnreadable {
		t.Errorf("got %+v and %v", got, err)
	}
}
