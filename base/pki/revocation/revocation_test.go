package revocation_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// lineage returns a node CA, and those that so many rotations put in its place.
func lineage(rotations int) (all []*pki.CA) {
	keys := pki.Keyring{pki.NewClusterKey()}
	set := must(pki.Set{}.With(keys, pki.Node))
	for range rotations + 1 {
		all = append(all, must(set.Open(keys))[pki.Node])
		set = must(must(set.Introduce(keys, pki.PKI{pki.Node: must(pki.NewCA("node"))})).Switch().Drop(keys))
	}
	return all
}

func digests(from, to int) (all []string) {
	for i := from; i < to; i++ {
		all = append(all, revocation.Digest(fmt.Sprint(i)))
	}
	return all
}

func TestOnlyTheClustersCAOrALaterOneIsBelieved(t *testing.T) {
	own, foreign := lineage(2), lineage(0)[0]
	list := revocation.List{
		Users: digests(0, 1),
		Nodes: digests(1, 2),
		Owner: seed.Owner{Serial: 1, Image: []byte("a")},
	}
	signed := must(list.SignedBy(own[1]))
	for i, want := range []bool{true, true, false} {
		if err := signed.Verify(own[i]); (err == nil) != want {
			t.Errorf("by the CA %d: %v", i, err)
		}
	}
	for name, alter := range map[string]func(*revocation.List){
		"a user more":      func(l *revocation.List) { l.Users = digests(0, 2) },
		"a node as a user": func(l *revocation.List) { l.Users, l.Nodes = digests(0, 2), nil },
		"the serial":       func(l *revocation.List) { l.Owner.Serial++ },
		"the image key":    func(l *revocation.List) { l.Owner.Image = []byte("b") },
		"the recovery key": func(l *revocation.List) { l.Owner.RecoveryEncryption = []byte("b") },
		"a former key":     func(l *revocation.List) { l.Owner.FormerImages = [][]byte{{1}} },
		"no signer":        func(l *revocation.List) { l.Signer = nil },
		"another cluster":  func(l *revocation.List) { *l = must(l.SignedBy(foreign)) },
		"a borrowed chain": func(l *revocation.List) {
			*l = must(l.SignedBy(foreign))
			l.Signer = append(l.Signer, signed.Signer...)
		},
	} {
		altered := signed
		if alter(&altered); altered.Verify(own[0]) == nil || !revocation.Merge(own[0], altered).Empty() {
			t.Errorf("with %s, it is believed", name)
		}
	}
}

func TestWhichListReplacesAnother(t *testing.T) {
	const limit = revocation.Limit
	nodes := func(from, to int) revocation.List { return revocation.List{Nodes: digests(from, to)} }
	for name, c := range map[string]struct {
		later, earlier revocation.List
		want           bool
	}{
		"a longer one":          {nodes(0, 3), nodes(0, 2), true},
		"a shorter one":         {nodes(0, 2), nodes(0, 3), false},
		"another epoch's":       {nodes(1, 3), nodes(0, 2), false},
		"a full one, moved on":  {nodes(5, limit+5), nodes(0, limit), true},
		"a full one, behind":    {nodes(0, limit), nodes(5, limit+5), false},
		"one with earlier keys": {nodes(0, 3), revocation.List{Owner: seed.Owner{Serial: 1}}, false},
	} {
		if got := c.later.Replaces(c.earlier); got != c.want {
			t.Errorf("%s: %t", name, got)
		}
	}
	if got := nodes(0, limit).With(nodes(limit-1, limit+2)); !slices.Equal(got.Nodes, digests(2, limit+2)) {
		t.Errorf("the oldest have not made room: there are %d", len(got.Nodes))
	}
}

// A request of the peer API has 32 KiB, of which the records of seven controllers take under 3.
func TestTheLargestListFitsInARequest(t *testing.T) {
	rsa4096, other := make([]byte, 550), make([]byte, 91)
	list := revocation.List{
		Users: digests(0, revocation.Limit),
		Nodes: digests(0, revocation.Limit),
		Owner: seed.Owner{Admin: other, Image: rsa4096, RecoverySigning: other, RecoveryEncryption: other,
			Serial: 1 << 40, FormerImages: slices.Repeat([][]byte{rsa4096}, 8)},
	}
	if size := len(must(json.Marshal(must(list.SignedBy(lineage(12)[12]))))); size > 29<<10 {
		t.Errorf("it has %d bytes", size)
	}
}
