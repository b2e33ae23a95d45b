package membership_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

var worker = []string{config.Worker}

func (c *cluster) token(ttl time.Duration, uses int) membership.Token {
	token, _, err := c.store().CreateToken(c.Context(), membership.TokenRequest{
		Creator: membership.OwnerID, Roles: worker, TTL: ttl, Uses: uses,
	})
	if err != nil {
		c.Fatal(err)
	}
	return token
}

func TestWhoIsNotAdmitted(t *testing.T) {
	c := bootstrap(t, config.Cluster{Kubernetes: config.Kubernetes{PodCIDRs: []string{"10.8.0.0/23"}}})
	admit := func(token membership.Token, name, keyOf string) error {
		_, err := c.store().Admit(t.Context(), token.ID, applicant(name, c.public(keyOf)))
		return err
	}
	brief, revoked := c.token(time.Second, 1), c.token(time.Hour, 1)
	once, plenty := c.token(time.Hour, 1), c.token(time.Hour, 9)
	if err := c.store().RevokeToken(t.Context(), revoked.ID); err != nil {
		t.Fatal(err)
	}
	for range 2 { // the second time is a machine that lost power before it had the answer
		if err := admit(once, "b", "b"); err != nil {
			t.Fatal(err)
		}
	}
	time.Sleep(time.Until(brief.Expires))
	refused(t, admit(brief, "x", "x"), "expired at")
	refused(t, admit(revoked, "x", "x"), "was revoked")
	refused(t, admit(once, "x", "x"), "is used up, after 1 of 1 uses")
	refused(t, admit(membership.Token{ID: "unheard"}, "x", "x"), `this cluster has no token "unheard"`)
	refused(t, admit(plenty, "b", "x"), "the name b is taken")
	refused(t, admit(plenty, "x", "b"), "holds the key of b")
	refused(t, admit(plenty, "kubernetes", "x"), "reserved")
	refused(t, admit(plenty, "../x", "x"), "not a valid name")
	long := membership.Applicant{Name: "x", MachineID: strings.Repeat("0", 65), Key: c.public("x")}
	_, err := c.store().Admit(t.Context(), plenty.ID, long)
	refused(t, err, "the machine's ID is longer than 64 bytes")
	refused(t, admit(plenty, "x", "x"), "10.8.0.0/23 has room for 2 nodes")
	for _, token := range must(c.store().Tokens(t.Context())) {
		if token.ID == plenty.ID && token.Used != 0 {
			t.Errorf("refusals used the token %d times", token.Used)
		}
	}
}

func TestRacingControllersSpendATokenOnceForEachUse(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	token := c.token(time.Hour, 5)
	admitted := make([]*membership.Member, 12)
	var all sync.WaitGroup
	for i := range admitted {
		name := fmt.Sprint("w", i)
		store, key := c.store(), c.public(name)
		all.Go(func() {
			if m, err := store.Admit(t.Context(), token.ID, applicant(name, key)); err == nil {
				admitted[i] = m
			} else {
				refused(t, err, "used up")
			}
		})
	}
	all.Wait()
	indexes := map[int]bool{}
	for _, m := range admitted {
		if m != nil && (indexes[m.Index] || m.Index == 0) {
			t.Errorf("two nodes have the index %d", m.Index)
		} else if m != nil {
			indexes[m.Index] = true
		}
	}
	if len(indexes) != token.Uses {
		t.Errorf("%d joined with %d uses", len(indexes), token.Uses)
	}
}
