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

func TestANodesCloudSettingsAreCheckedAndWaitForTheUpgrade(t *testing.T) {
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
	const top = "apiVersion: keelson/v1\nkind: Cluster\n---\napiVersion: keelson/v1\nkind: Node\nname: c\n"
	for _, c := range []struct{ old, setting, refusal string }{
		{"d", "externalAddresses: [203.0.113.1, '2001:db8::1']", ""},
		{"d", "firewall: {metadataNamespaces: [kube-system]}", ""},
		{"c", "externalAddresses: []", "c runs a release"},
		{"b", "firewall: {metadataNamespaces: [kube-system]}", "b runs a release"},
		{"d", "externalAddresses: [203.0.113.1/24]", "not an IP address"},
		{"d", "externalAddresses: [127.0.0.1]", "no other network"},
		{"d", "externalAddresses: [203.0.113.1, 203.0.113.1]", "twice"},
		{"d", "firewall: {metadataNamespaces: ['*']}", "not a valid name"},
	} {
		cache.NoteRelease(c.old, release.Release{}.OrFirst())
		_, err := s.Apply(t.Context(), Change{Text: []byte(top + c.setting), DryRun: true})
		if (err != nil) != (c.refusal != "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("while %s is not upgraded, %s gives %v", c.old, c.setting, err)
		}
		cache.NoteRelease(c.old, release.Release{Version: "2"})
	}
}
