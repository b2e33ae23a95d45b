package conn

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/state"
)

// Dial connects to a node at its own address. It trusts the pinned CAs, or else a proof of the seed's secret.
// That proof is how the CAs come to be pinned, and how a node that has lost its state can still be reached.
func (c Cluster) Dial(ctx context.Context, node state.Node) (*Session, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	cluster, err := c.Home.Cluster()
	if err != nil {
		return nil, err
	}
	user, err := c.Home.Admin()
	if err != nil {
		return nil, err
	}
	var pinnedErr error
	if cluster.CAs != "" {
		conn, err := client.New(node.NodeAPI, user, []byte(cluster.CAs))
		if err != nil {
			return nil, err
		}
		s, err := c.beginWithMember(ctx, conn, node, cluster)
		if err == nil || IsRevoked(err) {
			return s, err
		}
		pinnedErr = err
	}
	conn, cas, err := client.Contact(ctx, node.NodeAPI, user, cmp.Or(node.Secret, cluster.Secret))
	if err != nil {
		return nil, cmp.Or(pinnedErr, err)
	}
	if err := c.pinFirst(cluster, string(cas)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	s, err := Begin(ctx, conn, node)
	if err == nil && cluster.CAs != "" {
		name := s.LastStatus.GetName()
		s.guard(func(node *x509.Certificate) error { return c.checkCertified(cluster, name, node) })
	}
	if err == nil {
		s.noteReach()
	}
	return s, err
}

// Connect reaches a node at its own address, or else through another node.
func (c Cluster) Connect(ctx context.Context, node state.Node) (*Session, error) {
	s, directErr, tunnelErr := c.connect(ctx, node)
	if s != nil {
		return s, nil
	}
	// The failure at the node's own address says more, unless the tunnel has shown that the user is revoked.
	if revoked, ok := errors.AsType[RevokedError](tunnelErr); ok {
		return nil, revoked
	}
	return nil, cmp.Or(directErr, tunnelErr)
}

func (c Cluster) connect(ctx context.Context, node state.Node) (s *Session, directErr, tunnelErr error) {
	if node.NodeAPI != "" {
		cluster, _ := c.Home.Cluster() // Dial reports a failure
		if cluster.HasEndpoint() || node.Reach != state.Inside {
			return c.race(ctx, node)
		}
		if s, directErr = c.Dial(ctx, node); directErr == nil || IsRevoked(directErr) {
			return s, directErr, nil
		}
	}
	s, tunnelErr = c.tunnel(ctx, node)
	return s, directErr, tunnelErr
}

// tunnel reaches a node through any other member, or through the endpoint.
func (c Cluster) tunnel(ctx context.Context, node state.Node) (*Session, error) {
	known, err := c.State()
	if err != nil {
		return nil, err
	}
	user, err := c.Home.Admin()
	if err != nil {
		return nil, err
	}
	cluster := *known
	cluster.Drop(node.Name)
	carrier, err := c.AnyMember(ctx, cluster.Entrances())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	conn, err := carrier.Through(node.Name, user, []byte(cluster.CAs))
	if err != nil {
		carrier.Close()
		return nil, err
	}
	s, err := c.beginWithMember(ctx, conn, node, cluster)
	if err != nil {
		carrier.Close()
		return nil, err
	}
	s.carrier = carrier
	return s, nil
}

// beginWithMember is [Begin] for a connection that trusts only the cluster's CAs. The node is or was a member: its
// refusal is final, and the home keeps what it tells of CAs and revocations.
func (c Cluster) beginWithMember(
	ctx context.Context, conn *client.Client, node state.Node, cluster state.Cluster,
) (*Session, error) {
	s, err := Begin(ctx, conn, node)
	if IsDenied(err) {
		return nil, RevokedError{Message: Plain(err).Error()}
	}
	if err != nil {
		return nil, err
	}
	if cluster.IsEndpoint(node) && s.LastStatus.GetRecoveryEpoch() < cluster.Epoch {
		s.Close()
		return nil, errBeforeRestore
	}
	s.guard(func(node *x509.Certificate) error { return c.checkKey(cluster, node) })
	c.noteAnswer(cluster, s)
	c.followRotation(cluster, s.LastStatus)
	_ = c.Home.KeepRevocations(s.LastStatus.GetRevocations()) // a command that revokes something reports a failure
	return s, nil
}

// Begin makes a session of a client: it asks for the status, and checks that the expected node has answered.
// A node without a name stands for whichever answers. On failure it closes the client.
func Begin(ctx context.Context, conn *client.Client, node state.Node) (*Session, error) {
	var remote peer.Peer
	status, err := conn.Status(ctx, &nodev1.StatusRequest{}, grpc.Peer(&remote))
	if err == nil {
		err = checkIdentity(node, status.GetName(), remote.AuthInfo)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &Session{Client: conn, Node: node, LastStatus: status, remote: remote.Addr}, nil
}

// checkIdentity compares the name that a node claims with its certificate's, and with the one that was dialled.
func checkIdentity(dialled state.Node, claimed string, auth credentials.AuthInfo) error {
	if secure, ok := auth.(credentials.TLSInfo); ok {
		certified := secure.State.PeerCertificates[0].Subject.CommonName
		if certified != claimed {
			return fmt.Errorf("it says that it is %s, and has the certificate of %s", claimed, certified)
		}
	}
	if claimed != "" && dialled.Name != "" && claimed != dialled.Name {
		return fmt.Errorf("%s answers at its address, %s", claimed, dialled.NodeAPI)
	}
	return nil
}
