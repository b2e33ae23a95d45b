package configrollout

import (
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestAChangeMustSuitTheMembersPlatforms(t *testing.T) {
	first := &config.File{Cluster: config.Cluster{Kubernetes: config.Kubernetes{PodNetwork: config.PodNetworkRouted}}}
	first.SetDefaults()
	cache := membership.NewCache("a", pki.Certificate{}, membership.List{Members: map[string]*membership.Member{
		"a": {Name: "a", Roles: []string{config.Controller}},
		"w": {Name: "w", Roles: []string{config.Worker}, Platform: config.AWS},
	}})
	s, err := Open(t.Context(), etcdtest.Alone(t).Dial(), cache, pki.Keyring{pki.NewClusterKey()}, first)
	etcdtest.Check(t, err)
	expect := func(text, refusal string) {
		t.Helper()
		text = "apiVersion: keelson/v1\nkind: Cluster\n" + text
		_, err := s.Apply(t.Context(), Change{Text: []byte(text), DryRun: true})
		if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%q gives %v, want %q", text, err, refusal)
		}
	}
	const virtualIP = "kubernetes: {virtualIP: 192.0.2.9}"
	expect("kubernetes: {loadBalancerCIDRs: [192.0.2.240/28]}", "w: machines on aws share no LAN")
	expect(virtualIP, "")
	cache.NoteSite("a", membership.Site{Platform: config.GCP})
	expect(virtualIP, "a: machines on gcp share no LAN")
	expect("endpoint: lb.example", "") // though its pod network is still routed
	expect("endpoint: w", "a node's name")
	cache.NoteRelease("w", release.Release{}.OrFirst())
	expect("endpoint: lb.example", "")
	cache.NoteRelease("a", release.Release{}.OrFirst())
	expect("endpoint: lb.example", "a runs a release that knows no endpoint")
}
