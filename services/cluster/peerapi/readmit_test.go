package peerapi

import (
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

func TestOnlyTheReadmittedKeyIsWelcomed(t *testing.T) {
	c, other := startController(t), startController(t)
	w := must(joinAs(t.Context(), c.address, c.token(t, 1).Text(), "w", netip.MustParseAddr("127.0.0.2")))
	key, at := must(pki.SelfSigned(identity.Request("w"))), []netip.AddrPort{c.address}
	good := Return{Identity: *w.Identity, MemberList: w.MemberCache.View().List, Key: key, CAs: c.trust.Load()}
	good.Identity.Bootstrapped = true
	_, err := good.Ask(t.Context(), at)
	fails(t, err, "no admin has readmitted")

	must(c.Backend().Store.Readmit(t.Context(), membership.Readmission{
		Name:   "w",
		OldKey: w.key.Certificate.RawSubjectPublicKeyInfo,
		NewKey: key.Certificate.RawSubjectPublicKeyInfo,
		By:     membership.OwnerID,
	}))
	withOldKey, anotherMachine := good, good
	withOldKey.Key, anotherMachine.Identity.MachineID = w.key, "another"
	for _, r := range []Return{withOldKey, anotherMachine} {
		_, err = r.Ask(t.Context(), at)
		fails(t, err, "no admin has readmitted")
	}
	_, err = c.call(t, w, request{Call: callFollow})
	fails(t, err, "this key is not a member's")
	_, err = good.Ask(t.Context(), []netip.AddrPort{other.address})
	fails(t, err, "not a controller of this cluster")

	a := must(good.Ask(t.Context(), []netip.AddrPort{other.address, c.address}))
	got := must(pki.ParseCertificate(a.Identity.Credential))
	if !got.Key.Equal(key.Key) || good.CAs.Vouch(got.Certificate) != nil || a.Identity.Bootstrapped {
		t.Errorf("the identity has the certificate of %s, from %s", got.Certificate.Subject, got.Certificate.Issuer)
	}
	if a.MemberList.Removed || a.Identity.Index != w.Identity.Index {
		t.Errorf("the list is %+v, and the index %d", a.MemberList, a.Identity.Index)
	}
}

func TestAReadmittedNodeHandsOverWhatWasRevokedAfterTheBackup(t *testing.T) {
	c, other := startController(t), startController(t)
	w := must(joinAs(t.Context(), c.address, c.token(t, 1).Text(), "w", netip.MustParseAddr("127.0.0.2")))
	x := must(joinAs(t.Context(), c.address, c.token(t, 1).Text(), "x", netip.MustParseAddr("127.0.0.3")))
	key, stolen := must(pki.SelfSigned(identity.Request("w"))), x.key.Certificate.RawSubjectPublicKeyInfo
	must(c.Backend().Store.Readmit(t.Context(), membership.Readmission{
		Name:   "w",
		OldKey: w.key.Certificate.RawSubjectPublicKeyInfo,
		NewKey: key.Certificate.RawSubjectPublicKeyInfo,
		By:     membership.OwnerID,
	}))
	back := Return{Identity: *w.Identity, MemberList: w.MemberCache.View().List, Key: key, CAs: c.trust.Load()}
	back.MemberList.Revision = c.MemberCache.View().RecoveryEpoch() - 1 // from before the restore
	revoked := revocation.List{Nodes: []string{revocation.Digest(stolen)}}
	for _, signer := range []controller{other, c} {
		ca := must(signer.Backend().ControllerSecrets.CA(pki.Node))
		back.MemberList.Keys.Revocations = must(revoked.SignedBy(ca))
		got := must(back.Ask(t.Context(), []netip.AddrPort{c.address}))
		kept := revoked.Beyond(got.MemberList.Keys.Revocations).Empty()
		shutOut := c.MemberCache.View().Accepts("x", stolen) == nil
		if genuine := signer == c; kept != genuine || shutOut != genuine {
			t.Errorf("genuine: %v, in the node's new list: %v, in force: %v", genuine, kept, shutOut)
		}
	}
}
