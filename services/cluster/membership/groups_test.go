package membership_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

const day = 24 * time.Hour

func (c *cluster) groupToken(group string, uses int) membership.Token {
	request := membership.TokenRequest{Creator: membership.OwnerID, Roles: worker, TTL: 100 * day, Uses: uses}
	request.Group = group
	token, _, err := c.store().CreateToken(c.Context(), request)
	if err != nil {
		c.Fatal(err)
	}
	return token
}

func (c *cluster) current() membership.View { return must(c.store().Current(c.Context())) }

// warns fails unless the one warning after that time has the text, or with "" there is none.
func (c *cluster) warns(after time.Duration, want string) {
	c.Helper()
	got := c.current().Keys.TokenWarnings(time.Now().Add(after))
	if len(got) != min(len(want), 1) || want != "" && !strings.Contains(got[0].Error(), want) {
		c.Errorf("the warnings are %q, and should be %q", errors.Join(got...), want)
	}
}

func TestTheEndOfAGroupsTokenIsToldUntilAnotherTakesItsPlace(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	do := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	c.groupToken("pool", 1) // These two are for no group of machines.
	c.token(time.Hour, 9)
	c.warns(200*day, "")

	token := c.groupToken("pool", 10)
	c.warns(89*day, "")
	c.warns(91*day, "the token "+token.ID+" of the group pool expires at")
	c.warns(101*day, "expired at")
	for i, want := range []string{8: "nearly used up", 9: "is used up"} {
		name := fmt.Sprint("w", i)
		must(c.store().Admit(t.Context(), token.ID, applicant(name, c.public(name))))
		c.warns(0, want)
	}

	token = c.groupToken("pool", 10)
	c.warns(0, "")
	do(c.store().RevokeToken(t.Context(), token.ID))
	c.warns(0, "was revoked")
	other := c.groupToken("other", 10)
	c.warns(0, token.ID)
	do(c.store().ForgetToken(t.Context(), other.ID))
	refused(t, c.store().CheckToken(t.Context(), other.ID), "was revoked")

	token = c.groupToken("pool", 10)
	do(c.store().ReplaceImageKey(t.Context(), seed.Owner{}, c.public("image")))
	c.warns(0, token.ID+" of the group pool was ended by a rotation")
	do(c.store().ForgetToken(t.Context(), token.ID))
	c.warns(0, "")
	refused(t, c.store().ForgetToken(t.Context(), token.ID), "has no token")
}

func TestDisposalFreesANameAndAPodRangeAndRevokesNothing(t *testing.T) {
	c := bootstrap(t, config.Cluster{Kubernetes: config.Kubernetes{PodCIDRs: []string{"10.8.0.0/23"}}})
	token := c.groupToken("pool", 10)
	disposes := func(m *membership.Member) bool { return must(c.store().Dispose(t.Context(), m)) }
	old := must(c.store().Admit(t.Context(), token.ID, applicant("w", c.public("w"))))
	if disposes(old) || disposes(c.current().Members["a"]) {
		t.Fatal("a node that is connected was disposed of")
	}
	c.dead["w"] = true
	if !disposes(old) {
		t.Fatal("it stays")
	}
	c.settle(nil)
	must(c.store().Admit(t.Context(), token.ID, applicant("w", c.public("next"))))
	if disposes(old) {
		t.Error("the next machine of that name was disposed of")
	}
	if v := c.current(); !v.Keys.Revocations.Empty() || v.Accepts("w", old.Key) != nil {
		t.Errorf("the list is %+v", v.List)
	}
}
