package podnet

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/ranges"
)

func settings(encrypted bool, all ...string) Settings {
	s := Settings{All: ranges.Parse(all), Own: true, Encrypted: encrypted}
	s.Local = ranges.Parts(s.All, 1)
	return s
}

func TestTheRulesFollowTheFamilyAndTheEncryption(t *testing.T) {
	const (
		masquerade4 = "ip saddr 10.0.1.0/24 ip daddr != { 10.0.0.0/16, 224.0.0.0/4 } masquerade"
		masquerade6 = "ip6 saddr fd00:0:0:1::/64 ip6 daddr != { fd00::/48, ff00::/8 } masquerade"
		spoofing4   = "ip saddr 10.0.0.0/16 iifname != { lo, " + layout.PodBridge + ", " + layout.MeshLink + " } drop"
		spoofing6   = "ip6 saddr fd00::/48 iifname != "
		services6   = "ip6 daddr fd00::/48 meta mark & 0x4000 != 0 snat to fd00:0:0:1::1"
	)
	for name, c := range map[string]struct {
		settings Settings
		want     []string
	}{
		"IPv4":           {settings(false, "10.0.0.0/16"), []string{masquerade4}},
		"encrypted IPv4": {settings(true, "10.0.0.0/16"), []string{masquerade4, spoofing4}},
		"encrypted IPv6": {settings(true, "fd00::/48"), []string{masquerade6, spoofing6}},
		"both":           {settings(false, "10.0.0.0/16", "fd00::/48"), []string{masquerade4, masquerade6, services6}},
	} {
		script := string(nftRules(c.settings))
		if strings.Count(script, "add rule") != len(c.want) {
			t.Errorf("%s should have %d rules:\n%s", name, len(c.want), script)
		}
		for _, rule := range c.want {
			if !strings.Contains(script, rule) {
				t.Errorf("%s lacks %q:\n%s", name, rule, script)
			}
		}
	}
}

func TestPodsGetARangeOfEachFamilyAndRoomForTheTunnel(t *testing.T) {
	s := settings(true, "10.0.0.0/16", "fd00::/48")
	data, err := json.Marshal(cniConfig(s.Local, s.MTU(1500)))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`"mtu":1440`, `[[{"subnet":"10.0.1.0/24"}],[{"subnet":"fd00:0:0:1::/64"}]]`} {
		if !strings.Contains(string(data), want) {
			t.Errorf("%s is not in %s", want, data)
		}
	}
}

func TestDNSIsOnIPv6OnlyForPodsWithoutIPv4(t *testing.T) {
	if got := DNSAddress(settings(false, "fd00::/48", "10.0.0.0/16").All); !got.Is4() {
		t.Errorf("with both families it is %s", got)
	}
	if got := DNSAddress(settings(false, "fd00::/48").All); !got.Is6() {
		t.Errorf("with IPv6 alone it is %s", got)
	}
}
