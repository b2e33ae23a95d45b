package peerapi

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestAMachineWithoutTheLANThatTheSettingsNeedIsRefused(t *testing.T) {
	routed := &config.File{Cluster: config.Cluster{Kubernetes: config.Kubernetes{PodNetwork: config.PodNetworkRouted}}}
	routed.SetDefaults()
	c := startController(t, func(b *Backend, cache *membership.Cache) {
		client := etcdtest.Alone(t).Dial()
		b.Config = must(configrollout.Open(t.Context(), client, cache, b.ControllerSecrets.Keys(), routed))
	})
	text := c.token(t, 1).Text()
	join := func() error {
		applicant := identity.Identity{Name: "w", Credential: must(must(pki.SelfSigned(identity.Request("w"))).PEM())}
		machine := Machine{Hardware: config.Hardware{Platform: config.AWS}}
		_, err := Join(t.Context(), c.address.String(), text, applicant, machine)
		return err
	}
	if err := join(); reason.Of(err) != reason.NoSharedLAN {
		t.Errorf("it joins with %v", err)
	}
	// A cluster that was upgraded in that cloud goes on taking nodes, and the refusal has not used the token up.
	c.MemberCache.NoteSite("controller", membership.Site{Platform: config.AWS})
	if err := join(); err != nil {
		t.Fatal(err)
	}
	if got := c.MemberCache.View().SiteOf("w").Platform; got != config.AWS {
		t.Errorf("before it has connected, its platform is %q", got)
	}
}

func TestAnEndedTokenLearnsNothingOfTheConfiguration(t *testing.T) {
	file := &config.File{Nodes: []config.Node{{Name: "w", Match: config.Machine{Serial: "another"}}}}
	file.SetDefaults()
	c := startController(t, func(b *Backend, cache *membership.Cache) {
		client := etcdtest.Alone(t).Dial()
		b.Config = must(configrollout.Open(t.Context(), client, cache, b.ControllerSecrets.Keys(), file))
	})
	made, address := c.token(t, 1), netip.MustParseAddr("127.0.0.2")
	_, err := joinAs(t.Context(), c.address, made.Text(), "w", address)
	fails(t, err, "claims another machine")
	if err := c.Backend().Store.RevokeToken(t.Context(), made.ID); err != nil {
		t.Fatal(err)
	}
	_, err = joinAs(t.Context(), c.address, made.Text(), "w", address)
	if reason.Of(err) != reason.TokenRefused || strings.Contains(err.Error(), "claims") {
		t.Errorf("it is told: %v", err)
	}
}

func TestAControllerHearsWhereAMemberRunsAndWhenThatChanges(t *testing.T) {
	c := startController(t)
	w := must(joinAs(t.Context(), c.address, c.token(t, 1).Text(), "worker", netip.MustParseAddr("127.0.0.2")))
	followInBackground(t, w)
	addresses := []netip.Addr{netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("203.0.113.1")}
	w.MemberCache.NoteSite("worker", membership.Site{Platform: config.GCP, External: preferIPv4(addresses)})
	awaitView(t, c.Node, func(v membership.View) bool {
		return v.SiteOf("worker") == membership.Site{Platform: config.GCP, External: addresses[1]}
	})
}

func TestOnlyANodeThatMissesEveryControllerAsksTheEndpoint(t *testing.T) {
	c := startController(t)
	w := must(joinAs(t.Context(), c.address, c.token(t, 1).Text(), "worker", netip.MustParseAddr("127.0.0.2")))
	if isLost(c.MemberCache.View()) || !isLost(w.MemberCache.View()) {
		t.Error("a lone controller is lost, or a worker that follows nobody is not")
	}
	c.MemberCache.SetEndpoint(membership.Endpoint{Address: c.address.Addr(), WireGuard: [32]byte{1}})
	if err := w.askEndpoint(t.Context(), c.address.Addr().String()); err != nil {
		t.Fatal(err)
	}
	if got := w.MemberCache.View().Records["controller"]; got.WireGuard != [32]byte{1} {
		t.Errorf("it has not learnt the controller's new record, and has %+v", got)
	}
	followInBackground(t, w)
	if isLost(w.MemberCache.View()) {
		t.Error("a worker that follows a controller is lost")
	}
}
