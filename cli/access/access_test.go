package access

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

type controller struct {
	*nodetest.Node
	refusesUsers bool
	revoked      *nodev1.RevokeUserResponse
}

func (c controller) AddUser(_ context.Context, r *nodev1.AddUserRequest) (*nodev1.AddUserResponse, error) {
	if c.refusesUsers {
		return nil, status.Error(codes.FailedPrecondition, "no quorum")
	}
	c.Record("add " + r.GetName() + " as " + r.GetRole())
	return &nodev1.AddUserResponse{}, nil
}

func (c controller) RevokeUser(context.Context, *nodev1.RevokeUserRequest) (*nodev1.RevokeUserResponse, error) {
	return c.revoked, nil
}

func (c controller) ListUsers(context.Context, *nodev1.ListUsersRequest) (*nodev1.ListUsersResponse, error) {
	return &nodev1.ListUsersResponse{Users: []*nodev1.User{{Name: "ada", Revoked: true}, {Name: "bob"}}}, nil
}

func (c controller) RevokeToken(_ context.Context, r *nodev1.RevokeTokenRequest) (*nodev1.RevokeTokenResponse, error) {
	c.Record("revoke " + r.GetId())
	return &nodev1.RevokeTokenResponse{}, nil
}

func userKey(t *testing.T, home state.Home) []byte {
	user, err := home.EnsureUser()
	nodetest.Must(t, err)
	return user.Leaf.RawSubjectPublicKeyInfo
}

func TestANewUserLogsInWithAFileThatHoldsNoSecret(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(controller{Node: nodetest.Controller("a")})
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Secret, known.Nodes[0].Secret = "hush", "hush" }))
	file, err := AddUser(t.Context(), c.Conn(), "Ada", "Reader", nil)
	nodetest.Must(t, err)
	c.WantEvents("a: add ada as reader")
	if bytes.Contains(file, []byte("hush")) {
		t.Errorf("the file is %s", file)
	}

	ada := conn.Cluster{Home: state.Home(t.TempDir())}
	nodetest.WantError(t, Login(t.Context(), ada, "access.json", file), "this home has no key")
	userKey(t, ada.Home)
	nodetest.Must(t, Login(t.Context(), ada, "access.json", file))
}

func TestRevokingAUserSaysWhatIsLeftToDo(t *testing.T) {
	admin := &nodev1.User{Role: roleAdmin}
	for want, reply := range map[string]*nodev1.RevokeUserResponse{
		"ends none of their join tokens": {},
		"have ended too: t1, t2":         {User: &nodev1.User{}, Tokens: []string{"t1", "t2"}},
		"keelson certs rotate":           {User: admin},
		"mallory":                        {User: admin, Added: []*nodev1.User{{Name: "mallory"}}},
	} {
		c := nodetest.NewCluster(t)
		c.Add(controller{Node: nodetest.Controller("a"), revoked: reply})
		var table strings.Builder
		nodetest.Must(t, RevokeUser(t.Context(), c.Conn(), &table, "ada"))
		if got := c.Said() + table.String(); !strings.Contains(got, want) {
			t.Errorf("%q is not in: %s", want, got)
		}
	}
}

func TestRevokedUsersAreNotAmongThoseWithAccess(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(controller{Node: nodetest.Controller("a")})
	var table strings.Builder
	nodetest.Must(t, ShowActiveUsers(t.Context(), c.Conn(), &table, "Users:"))
	if strings.Contains(table.String(), "ada") || !strings.Contains(table.String(), "bob") {
		t.Errorf("the table is: %s", &table)
	}
}

func TestAWholeTokenIsRevokedWithoutSendingItsSecret(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Add(controller{Node: nodetest.Controller("a")})
	whole := token.Token{ID: "abcd2345", Secret: strings.Repeat("s", 26), Authority: token.Hash(c.CA.Certificate)}
	nodetest.Must(t, RevokeToken(t.Context(), c.Conn(), " "+whole.Text()+"\n", false))
	c.WantEvents("a: revoke " + whole.ID)
}

func TestTheHomesKeyIsReplacedOnlyOnceANodeHasTakenTheNewOne(t *testing.T) {
	c := nodetest.NewCluster(t)
	old := c.Owner().Admin
	o := RecoverOptions{RecoveryKeyFile: c.Home.RecoveryFile(), Name: "Rescue"}
	c.Add(controller{Node: nodetest.Controller("a"), refusesUsers: true})
	nodetest.WantError(t, Recover(t.Context(), c.Home, ui.UI{}, o), "a: no quorum")
	if !bytes.Equal(userKey(t, c.Home), old) {
		t.Error("the key was replaced, and no node knows the new one")
	}

	c.Add(controller{Node: nodetest.Controller("b")})
	nodetest.Must(t, Recover(t.Context(), c.Home, ui.UI{}, o))
	c.WantEvents("b: add rescue as admin")
	if bytes.Equal(userKey(t, c.Home), old) {
		t.Error("the key was not replaced")
	}
}

func TestAnEmptyHomeTrustsANodeOnlyOnceTheUserHasComparedItsCA(t *testing.T) {
	c := nodetest.NewCluster(t)
	c.Owner()
	a := nodetest.Controller("a")
	c.Add(controller{Node: a})
	home := state.Home(t.TempDir())
	o := RecoverOptions{RecoveryKeyFile: c.Home.RecoveryFile(), Name: "rescue"}
	nodetest.WantError(t, Recover(t.Context(), home, ui.UI{Yes: true}, o), "with --address")
	o.Address = a.Address().NodeAPI
	nodetest.WantError(t, Recover(t.Context(), home, ui.UI{}, o), token.Hash(c.CA.Certificate)[:16])
	c.WantEvents()

	nodetest.Must(t, Recover(t.Context(), home, ui.UI{Yes: true}, o))
	if known, err := home.Cluster(); known.CAs != string(c.CA.Bundle()) || known.Node("a").NodeAPI != o.Address {
		t.Errorf("the home has %+v: %v", known, err)
	}
}
