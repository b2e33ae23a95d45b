package membership_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

func (c *cluster) view() membership.View { return must(c.store().Current(c.Context())) }

func (c *cluster) user(name string) membership.User {
	users := c.view().Users(c.public("owner"))
	return users[slices.IndexFunc(users, func(u membership.User) bool { return u.Name == name })]
}

func (c *cluster) addUser(by, name string, role membership.Role) {
	if err := c.store().AddUser(c.Context(), c.public("owner"), c.user(by), name, c.public(name), role); err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) validTokens() (ids []string) {
	for _, token := range must(c.store().Tokens(c.Context())) {
		if token.State() == "valid" {
			ids = append(ids, token.ID)
		}
	}
	return ids
}

func TestARevokedAdminsTokensEndHoweverMany(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	c.addUser("admin", "ada", membership.Admin)
	store, ada, owners := c.store(), c.user("ada"), c.token(time.Hour, 1)
	request := membership.TokenRequest{Creator: ada.ID, Roles: worker, TTL: time.Hour, Uses: 1}
	const count = 130 // more than a transaction takes
	for range count {
		if _, _, err := store.CreateToken(t.Context(), request); err != nil {
			t.Fatal(err)
		}
	}
	const unrecorded = `{"format": "keelson-token", "version": 1, "content":
		{"id": "first", "roles": ["worker"], "expires": "9999-01-01T00:00:00Z", "uses": 1}}`
	must(c.clients["a"].Put(t.Context(), "/keelson/membership/tokens/first", unrecorded))
	c.addUser("admin", "rita", membership.Reader)
	if _, ended, err := store.RevokeUser(t.Context(), c.public("owner"), "rita"); err != nil || len(ended) > 0 {
		t.Errorf("a reader took the tokens %v along: %v", ended, err)
	}

	_, ended, err := store.RevokeUser(t.Context(), c.public("owner"), "ada")
	if left := c.validTokens(); err != nil || len(ended) != count+1 || !slices.Equal(left, []string{owners.ID}) {
		t.Errorf("%d have ended, and these are left: %v; %v", len(ended), left, err)
	}
	_, _, err = store.CreateToken(t.Context(), request)
	refused(t, err, "has just been revoked")
	refused(t, store.AddUser(t.Context(), c.public("owner"), ada, "eve", c.public("eve"), membership.Admin), "revoked")
}

func TestWhomAnAdminHasAdded(t *testing.T) {
	r := membership.List{Keys: membership.Keys{Users: []membership.User{
		{Name: "admin", ID: membership.OwnerID},
		{Name: "third", AddedBy: "second"},
		{Name: "ada", AddedBy: "admin", Revoked: true},
		{Name: "second", AddedBy: "ada", Revoked: true},
		{Name: "first", AddedBy: "ada"},
		{Name: "other", AddedBy: "admin"},
		{Name: "unrecorded"},
	}}}
	var names []string
	for _, u := range r.AddedBy("ada") {
		names = append(names, u.Name)
	}
	if slices.Sort(names); fmt.Sprint(names) != "[first third unrecorded]" {
		t.Error(names)
	}
}

func TestRevocationsFromAnEarlierEpochAreMerged(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	for _, name := range []string{"ada", "bob"} {
		c.addUser("admin", name, membership.Admin)
	}
	c.join("gone", config.Worker)
	c.join("stays", config.Worker)
	c.token(time.Hour, 1)
	list := revocation.List{
		Users: []string{revocation.Digest(c.user("ada").ID)},
		Nodes: []string{revocation.Digest(c.public("gone")), revocation.Digest(c.public("a"))},
		Owner: seed.Owner{Serial: 7, Image: []byte("new")},
	}
	if err := c.store().MergeRevocations(t.Context(), c.public("owner"), list); err != nil {
		t.Fatal(err)
	}
	v := c.view()
	if !c.user("ada").Revoked || c.user("bob").Revoked {
		t.Errorf("the users are %+v", v.Keys.Users)
	}
	if !v.Members["gone"].Leaving || v.Members["stays"].Leaving || v.Members["a"].Leaving {
		t.Errorf("leaving are %v", v.Where(func(m *membership.Member) bool { return m.Leaving }))
	}
	if got := v.Owner(seed.Owner{}); string(got.Image) != "new" || len(c.validTokens()) > 0 {
		t.Errorf("the owner is %+v, and the tokens are %v", got, c.validTokens())
	}
	if err := v.Keys.Revocations.Verify(must(c.secret.CA(pki.Node))); err != nil {
		t.Error(err)
	}
}

func TestNoImageKeyComesBackAndTheFirstIsNeverForgotten(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	first := seed.Owner{Image: []byte("key 0")}
	c.token(time.Hour, 1)
	for i := 1; i <= 12; i++ {
		for range 2 { // the answer may be lost
			if err := c.store().ReplaceImageKey(t.Context(), first, fmt.Append(nil, "key ", i)); err != nil {
				t.Fatal(err)
			}
		}
	}
	const want = "[key 0 key 5 key 6 key 7 key 8 key 9 key 10 key 11 key 12]"
	if got := fmt.Sprintf("%s", c.view().Owner(first).Images()); got != want || len(c.validTokens()) > 0 {
		t.Errorf("the keys are %s, and the tokens %v", got, c.validTokens())
	}
	refused(t, c.store().ReplaceImageKey(t.Context(), first, first.Image), "has been the image key before")
}

func TestUsersWhomTheFirstReleaseRevokedAreListed(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	const stored = `{"format": "keelson-keys", "version": 1, "content":
		{"users": [{"name": "ada", "id": "left", "role": "admin", "revoked": true},
			{"name": "bob", "id": "stays", "role": "admin"}]}}`
	store := c.store()
	must(c.clients["a"].Put(t.Context(), "/keelson/membership/keys", stored))
	if err := store.Open(t.Context()); err != nil {
		t.Fatal(err)
	}
	if list := c.view().Keys.Revocations; !slices.Equal(list.Users, []string{revocation.Digest("left")}) ||
		list.Signature == nil {
		t.Errorf("the list is %+v", list)
	}
}
