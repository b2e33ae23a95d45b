package peerapi

import (
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
)

func TestAMachineThatLacksWhatIsRequiredIsRefused(t *testing.T) {
	c := startController(t)
	powers, strict := c.Powers(), &config.File{Cluster: config.Cluster{Require: config.Require{SecureBoot: true}}}
	strict.SetDefaults()
	powers.Config = must(
		configrollout.Open(
			t.Context(),
			etcdtest.Alone(t).Dial(),
			c.MemberCache,
			powers.ControllerSecrets.Keys(),
			strict,
		),
	)
	c.Powers = func() Powers { return powers }

	_, err := joinAs(t.Context(), c.address, c.token(t, 1).Text(), "weak", netip.MustParseAddr("127.0.0.2"))
	fails(t, err, "the configuration requires what this machine lacks: Secure Boot")
	if members := c.MemberCache.View().Members; len(members) != 1 {
		t.Errorf("the members are %v", members)
	}
}
