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

func TestNetworkSettingsThatTheFirstReleaseWouldMisreadWaitForTheUpgrade(t *testing.T) {
	first := &config.File{}
	first.SetDefaults()
	cache := membership.NewCache("a", pki.Certificate{}, membership.List{Members: map[string]*membership.Member{
		"a": {Name: "a", Roles: []string{config.Controller}},
		"b": {Name: "b", Roles: []string{config.Controller}},
		"c": {Name: "c", Roles: []string{config.Worker}},
		"d": {Name: "d", Roles: []string{config.Worker}},
	}})
	s, err := Open(t.Context(), etcdtest.Alone(t).Dial(), cache, pki.Keyring{pki.NewClusterKey()}, first)
	etcdtest.Check(t, err)
	const (
		top   = "apiVersion: keelson/v1\nkind: Cluster\n---\napiVersion: keelson/v1\nkind: Node\nname: c\n"
		card  = `{busPath: "0000:03:00.0"}`
		newer = "interfaces: [{match: {driver: igb}}]"
	)
	for _, c := range []struct {
		old, network string
		refused      bool
	}{
		{"c", newer, true},
		{"b", newer, true},
		{"d", newer, false},
		{"c", "bonds: [{name: bond0, members: [" + card + "]}]", false},
		{"c", "bonds: [{name: bond0, members: [{name: eth0}]}]", true},
		{"c", "bonds: [{name: bond0, mode: 802.3ad, lacpRate: fast, members: [" + card + "]}]", true},
		{"c", "bridges: [{name: br0, members: [" + card + "]}]", true},
	} {
		cache.NoteRelease(c.old, release.Release{}.OrFirst())
		_, err := s.Apply(t.Context(), Change{Text: []byte(top + "network: {" + c.network + "}"), DryRun: true})
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), c.old+" runs a release") {
			t.Errorf("while %s is not upgraded, %s gives %v", c.old, c.network, err)
		}
		cache.NoteRelease(c.old, release.Release{Version: "2"})
	}
}
