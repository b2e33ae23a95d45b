package peerapi

import (
	"crypto/x509"
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestAWorkersCertificateNamesItsIPv6AddressButNoOtherServers(t *testing.T) {
	c := startController(t, func(b *Backend, _ *membership.Cache) { b.Names.ExtraSANs = []string{"2001:db8:0::5"} })
	k := &c.Identity.Cluster.Kubernetes
	k.PodCIDRs, k.ServiceCIDRs = append(k.PodCIDRs, "fd00:10::/48"), append(k.ServiceCIDRs, "fd00:96::/112")
	c.MemberCache.SetEndpoint(membership.Endpoint{Address: c.address.Addr(), IPv6: netip.MustParseAddr("2001:db8::1")})
	address := netip.MustParseAddr("127.0.0.2")
	w := must(joinAs(t.Context(), c.address, c.token(t, 1).Text(), "worker", address))
	public := w.key.Certificate.RawSubjectPublicKeyInfo
	serving := request{Call: callCredentials, Keys: kubecerts.Keys{kubecerts.KubeletServing: public}}
	for announced, want := range map[string]bool{
		"2001:db8::2":      true,
		"2001:db8::1":      false, // the controller's
		"2001:db8::5":      false, // the apiserver's
		"fd00:96::1":       false, // a Service's
		"fd00:10::7":       false, // a pod's
		"::1":              false,
		"::ffff:192.0.2.1": false,
	} {
		w.MemberCache.SetEndpoint(membership.Endpoint{Address: address, IPv6: netip.MustParseAddr(announced)})
		must(c.call(t, w, request{Call: callFollow}))
		grant := must(c.call(t, w, serving)).Credentials
		got := must(x509.ParseCertificate(grant.Certificates[kubecerts.KubeletServing]))
		if named := got.VerifyHostname(announced) == nil; named != want {
			t.Errorf("after it has announced %s, the certificate is for %v", announced, got.IPAddresses)
		}
	}
}
