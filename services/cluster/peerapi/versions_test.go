package peerapi

import (
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestAControllerHearsTheVersionsOfThoseThatJoinAndFollow(t *testing.T) {
	c := startController(t)
	c.MemberCache.NoteRelease("controller", release.Release{Version: "2", KubernetesVersion: "v1.39.0"})
	text := c.token(t, 1).Text()
	applicant := identity.Identity{Name: "w", Credential: must(must(pki.SelfSigned(identity.Request("w"))).PEM())}
	newer := Machine{Release: release.Release{Version: "3", KubernetesVersion: "v1.40.0"}}
	_, err := Join(t.Context(), c.address.String(), text, applicant, newer)
	fails(t, err, "w runs Keelson 3 with Kubernetes v1.40.0, and controller runs Keelson 2 with Kubernetes v1.39.0")
	if code := reason.Of(joinFailures([]error{err})); code != reason.VersionSkew {
		t.Errorf("the code is %q", code)
	}

	w := must(joinAs(t.Context(), c.address, text, "w", netip.MustParseAddr("127.0.0.2")))
	w.Release = release.Release{Version: "1", KubernetesVersion: "v1.38.0"}
	must(c.call(t, w, request{Call: callFollow}))
	awaitView(t, c.Node, func(v membership.View) bool { return v.Records["w"] != nil })
	fails(t, c.Backend().Store.SetRoles(t.Context(), "w", []string{config.Controller}), "w runs Keelson 1 with")
}
