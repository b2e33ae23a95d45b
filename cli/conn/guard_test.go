package conn_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/state"
)

// A taker notes each configuration and volume that it is sent.
type taker struct{ *nodetest.Node }

func (n taker) ApplyConfig(context.Context, *nodev1.ApplyConfigRequest) (*nodev1.ConfigChange, error) {
	n.Record("configuration")
	return &nodev1.ConfigChange{}, nil
}

func (n taker) RestoreVolume(
	grpc.ClientStreamingServer[nodev1.RestoreVolumeRequest, nodev1.RestoreVolumeResponse],
) error {
	n.Record("volume")
	return nil
}

func sendConfig(ctx context.Context, s *conn.Session) error {
	_, err := s.Cluster().ApplyConfig(ctx, &nodev1.ApplyConfigRequest{})
	return err
}

func sendVolume(ctx context.Context, s *conn.Session) error {
	stream, err := s.Recovery().RestoreVolume(ctx)
	if err == nil {
		_, err = stream.CloseAndRecv()
	}
	return err
}

// revoke has the home hear from a controller that a node was removed.
func revoke(t *testing.T, c *nodetest.Cluster, controller, removed *nodetest.Node) {
	t.Helper()
	key := revocation.Digest(removed.Certificate.RawSubjectPublicKeyInfo)
	list, err := revocation.List{Nodes: []string{key}}.SignedBy(c.CA)
	nodetest.Must(t, err)
	document, err := revocation.Format.Encode(list)
	nodetest.Must(t, err)
	controller.Edit(func(s *nodev1.StatusResponse) { s.Revocations = document })
	_, err = c.Conn().Status(t.Context(), controller.Address())
	nodetest.Must(t, err)
}

func TestARemovedNodesKeyIsSentNoSecretsAndNoData(t *testing.T) {
	c := nodetest.NewCluster(t)
	x, a := nodetest.Controller("x"), nodetest.Controller("a")
	c.Add(taker{x}, carrier{Node: nodetest.Worker("w"), to: x}, taker{a})
	revoke(t, c, a, x)
	for _, node := range []state.Node{x.Address(), {Name: "x"}} { // directly, and through w
		for _, send := range []conn.Func{sendConfig, sendVolume} {
			if err := c.Conn().On(t.Context(), node, send); reason.Of(err) != reason.NodeRemoved {
				t.Errorf("at %q: %v", node.NodeAPI, err)
			}
		}
	}
	nodetest.Must(t, c.Conn().OnController(t.Context(), sendConfig)) // x is first, and says that it serves
	c.WantEvents("a: configuration")

	nodetest.Must(t, c.Conn().On(t.Context(), x.Address(), func(ctx context.Context, s *conn.Session) error {
		_, err := s.ListServices(ctx, &nodev1.ListServicesRequest{})
		return err
	}))
}

func TestASeedsSecretDoesNotStandInForACertificate(t *testing.T) {
	c := nodetest.NewCluster(t)
	pinned := c.CA.Bundle()
	var err error
	c.CA, err = pki.NewCA("other")
	nodetest.Must(t, err)
	x := nodetest.Controller("x")
	x.Secret = "from the disk"
	c.Add(taker{x})
	x.Edit(func(s *nodev1.StatusResponse) { s.Authorities = pinned })
	nodetest.Must(t, c.Home.Edit(func(known *state.Cluster) { known.Secret = x.Secret }))
	_, err = c.Conn().Status(t.Context(), x.Address())
	nodetest.Must(t, err)
	for _, send := range []conn.Func{sendConfig, sendVolume} {
		nodetest.WantError(t, c.Conn().OnController(t.Context(), send), "no certificate of this cluster's")
	}
	c.WantEvents()
}
