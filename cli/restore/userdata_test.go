package restore

import (
	"context"
	"io"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/contact"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

// A cutOffTarget checks the caller's secret as a node does, and loses the connection in every restore.
type cutOffTarget struct{ *nodetest.Node }

func (n cutOffTarget) Contact(ctx context.Context, r *nodev1.ContactRequest) (*nodev1.ContactResponse, error) {
	caller, _ := peer.FromContext(ctx)
	secure := caller.AuthInfo.(credentials.TLSInfo).State
	if contact.Verify(secure, contact.Caller, n.Secret, nil, r.GetProof()) != nil {
		return nil, status.Error(codes.PermissionDenied, "the secret is not this node's")
	}
	return n.Node.Contact(ctx, r)
}

func (n cutOffTarget) Restore(grpc.ClientStreamingServer[nodev1.RestoreRequest, nodev1.RestoreResponse]) error {
	n.Record("is sent the backup")
	return status.Error(codes.Unavailable, "the connection is lost")
}

func TestARestoreOnANodeFromUserDataIsRepeatedOnlyOnThatNode(t *testing.T) {
	c, _, o := newCluster(t)
	nodetest.Must(t, c.Home.Save(state.Cluster{Secret: "exposed", SecretExposed: true}))
	// Each has the user data's secret, and a CA of its own.
	start := func() (*nodetest.Cluster, state.Node) {
		own, machine := nodetest.NewCluster(t), cutOffTarget{nodetest.Controller("a")}
		machine.Secret = "exposed"
		own.Add(machine)
		return own, machine.Address()
	}
	first, node := start()
	o.Address = node.NodeAPI
	for range 2 {
		nodetest.WantError(t, FromBackup(t.Context(), c.Conn(), io.Discard, o), "the connection is lost")
	}
	first.WantEvents("a: is sent the backup", "a: is sent the backup")

	second, node := start()
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Put(node) })) // as if it had the first's address
	o.Address = node.NodeAPI
	nodetest.WantError(t, FromBackup(t.Context(), c.Conn(), io.Discard, o), "the secret is not this node's")
	second.WantEvents()
}

func TestTheFirstConfigurationOutlastsOnlyARestoreThatIsRefused(t *testing.T) {
	for code, wantKept := range map[codes.Code]bool{
		codes.OK: false, codes.Unavailable: false, codes.FailedPrecondition: true,
	} {
		c, a, o := newCluster(t)
		a.Secret, a.refusal = "exposed", status.Error(code, "no")
		c.Add(a)
		nodetest.Must(t, c.Home.Save(state.Cluster{Secret: a.Secret, SecretExposed: true}))
		nodetest.Must(t, c.Home.SaveFirstConfig(&config.File{}))
		nodetest.Must(t, c.Home.SaveFirstAddons([]config.Addon{{Name: "shop"}}))
		o.Address = a.Address().NodeAPI
		if err := FromBackup(t.Context(), c.Conn(), io.Discard, o); (err == nil) != (code == codes.OK) {
			t.Errorf("%s: %v", code, err)
		}
		whole, err := c.Home.FirstConfig()
		nodetest.Must(t, err)
		addons, err := c.Home.FirstAddons()
		nodetest.Must(t, err)
		if (whole != nil) != wantKept || (len(addons) > 0) != wantKept {
			t.Errorf("after %s the home has %v and %v", code, whole, addons)
		}
	}
}
