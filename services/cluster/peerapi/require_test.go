package peerapi

import (
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestAMachineThatLacksWhatIsRequiredIsRefused(t *testing.T) {
	strict := &config.File{Cluster: config.Cluster{Require: config.Require{SecureBoot: true}}}
	strict.SetDefaults()
	c := startController(t, func(b *Backend, cache *membership.Cache) {
		client := etcdtest.Alone(t).Dial()
		b.Config = must(configrollout.Open(t.Context(), client, cache, b.ControllerSecrets.Keys(), strict))
	})
	_, err := joinAs(t.Context(), c.address, c.token(t, 1).Text(), "weak", netip.MustParseAddr("127.0.0.2"))
	fails(t, err, "the configuration requires what this machine lacks: Secure Boot")
	if members := c.MemberCache.View().Members; len(members) != 1 {
		t.Errorf("the members are %v", members)
	}
}
