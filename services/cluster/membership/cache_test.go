package membership_test

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// pair returns a way to make the caches of two members, as of before either had an address.
func pair() func(name string) *membership.Cache {
	keys, list := map[string]pki.Certificate{}, membership.List{Revision: 5, Members: map[string]*membership.Member{}}
	for _, name := range []string{"a", "b"} {
		keys[name] = must(pki.SelfSigned(identity.Request(name)))
		list.Members[name] = &membership.Member{Name: name, Key: keys[name].Certificate.RawSubjectPublicKeyInfo}
	}
	return func(name string) *membership.Cache { return membership.NewCache(name, keys[name], list) }
}

func at(last byte) membership.Endpoint {
	return membership.Endpoint{Address: netip.AddrFrom4([4]byte{192, 0, 2, last})}
}

func TestOnlyAMembersOwnNewestRecordCounts(t *testing.T) {
	cache := pair()
	a, b := cache("a"), cache("b")
	expect := func(when string, want membership.Endpoint, records ...*membership.Record) {
		t.Helper()
		if err := b.Apply(membership.Update{Records: records}); err != nil || b.View().Records["a"].Endpoint != want {
			t.Errorf("%s, a is at %v: %v", when, b.View().Records["a"].Address, err)
		}
	}
	a.SetEndpoint(at(1))
	first := a.View().Records["a"]
	a.SetEndpoint(at(2))
	second := a.View().Records["a"]
	expect("after a move", at(2), first, second)
	expect("after a replay", at(2), first)
	forged := *second
	forged.Number, forged.Endpoint = 9, at(66)
	expect("after a forgery", at(2), &forged, nil)

	// It has lost its list, and learns from b which number to exceed.
	a = cache("a")
	a.SetEndpoint(at(3))
	if err := a.Apply(b.View().Whole()); err != nil {
		t.Fatal(err)
	}
	expect("after a loss of memory", at(3), a.View().Records["a"])
}

func TestChangesApplyOnlyInOrder(t *testing.T) {
	b := pair()("b")
	err := b.Apply(membership.Update{Base: 6, Revision: 7, Gone: []string{"a"}})
	if !errors.Is(err, membership.ErrGap) {
		t.Errorf("a change after a missed one: %v", err)
	}
	err = b.Apply(membership.Update{Whole: true, Revision: 4})
	if err != nil || len(b.View().Members) != 2 || b.View().Removed {
		t.Errorf("a stale controller made it %+v: %v", b.View().List, err)
	}
	err = b.Apply(membership.Update{Base: 5, Revision: 6, Gone: []string{"b"}})
	if err != nil || reason.Of(b.View().Refused()) != reason.NodeRemoved {
		t.Errorf("after its removal it is %+v: %v", b.View().List, err)
	}
}

func TestARebootIsNoClone(t *testing.T) {
	a := pair()("a")
	detachOld := must(a.Attach("b", "first boot", at(2).Address))
	_, err := a.Attach("b", "elsewhere", at(3).Address)
	refused(t, err, "holds the key of b, which is running at 192.0.2.2")
	detach := must(a.Attach("b", "second boot", at(2).Address))
	detachOld()
	if !a.View().Reaches("b") {
		t.Error("the end of the old connection ended the new")
	}
	detach()
	must(a.Attach("b", "after a move", at(3).Address))
}
