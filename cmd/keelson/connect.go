package main

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/state"
)

// callTimeout bounds connecting, and each call that is not a stream.
const callTimeout = 30 * time.Second

// A session is a connection to one node.
type session struct {
	*client.Client
	node state.Node
	// status is what the node said when we connected.
	status *nodev1.StatusResponse
	// carrier is the session that this one is tunnelled through, if any.
	carrier *session
}

func (s *session) Close() error {
	if s.carrier != nil {
		defer s.carrier.Close()
	}
	return s.Client.Close()
}

// hangUp takes nil too.
func (s *session) hangUp() {
	if s != nil {
		s.Close()
	}
}

// bounded gives use a deadline.
func bounded(use func(context.Context, *session) error) func(context.Context, *session) error {
	return func(ctx context.Context, s *session) error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return use(ctx, s)
	}
}

// dial trusts the pinned authorities, or else a proof of the secret. That is
// how they come to be pinned, and how a node that has lost its state is heard.
func (c *cli) dial(ctx context.Context, node state.Node) (*session, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	cluster, err := c.home.Cluster()
	if err != nil {
		return nil, err
	}
	user, err := c.home.Admin()
	if err != nil {
		return nil, err
	}
	var pinnedErr error
	if cluster.CAs != "" {
		conn, err := client.New(node.NodeAPI, user, []byte(cluster.CAs))
		if err != nil {
			return nil, err
		}
		s, err := beginWithMember(ctx, conn, node)
		if revoked(err) {
			return nil, err
		} else if err == nil {
			c.learn(cluster, s.status)
			return s, nil
		}
		pinnedErr = err
	}
	conn, authorities, err := client.Contact(ctx, node.NodeAPI, user, cmp.Or(node.Secret, cluster.Secret))
	switch {
	case err != nil && pinnedErr != nil:
		return nil, pinnedErr
	case err != nil:
		return nil, err
	case len(authorities) == 0 || string(authorities) == cluster.CAs:
	case cluster.CAs != "":
		err = errors.New("it has founded a new cluster in place of the one that this home knows")
	default:
		err = c.pin(string(authorities))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return begin(ctx, conn, node)
}

// pin cannot take the lock, which "up" may hold. So it reads the home afresh, and saves nothing stale.
func (c *cli) pin(authorities string) error {
	cluster, err := c.home.Cluster()
	if err != nil {
		return err
	}
	cluster.CAs = cmp.Or(cluster.CAs, authorities)
	return c.home.Save(cluster)
}

// learn keeps what a member's status tells of the cluster's authorities and revocations.
func (c *cli) learn(cluster state.Cluster, s *nodev1.StatusResponse) {
	c.repin(cluster, s)
	_ = c.home.KeepRevocations(s.GetRevocations()) // a command that revokes something reports a failure
}

// repin follows a rotation. A node's word is not enough, since it may be stolen: a pinned authority must vouch for
// each new one. It also vouches for those that a restore has undone, which workers keep until they are reset.
func (c *cli) repin(cluster state.Cluster, s *nodev1.StatusResponse) {
	if string(s.GetAuthorities()) == cluster.CAs || !slices.Contains(s.GetRoles(), config.Controller) {
		return
	}
	if news := authoritiesBeyond(
		string(s.GetAuthorities()),
		cluster.CAs,
	); authoritiesBeyond(
		news,
		cluster.Undone,
	) != news {
		return
	}
	known, err := pki.Trust([]byte(cluster.CAs))
	if err != nil {
		return
	}
	chain, err := pki.ParseCertificates(s.GetAuthorityChain())
	if err == nil && known.Succeeds(s.GetAuthorities(), chain) {
		_ = c.home.Edit(
			func(cluster *state.Cluster) { cluster.CAs = string(s.GetAuthorities()) },
		) // or else the next command does
	}
}

// authoritiesBeyond returns those certificates of a bundle that another lacks. All are in PEM.
func authoritiesBeyond(bundle, other string) string {
	all, _ := pki.ParseCertificates([]byte(bundle)) // it may be empty
	return string(pki.CertificatesPEM(slices.DeleteFunc(all, func(c *x509.Certificate) bool {
		return strings.Contains(other, string(pki.CertificatesPEM(c)))
	})...))
}

// beginWithMember is begin on a connection that trusts only the cluster's authorities.
func beginWithMember(ctx context.Context, conn *client.Client, node state.Node) (*session, error) {
	s, err := begin(ctx, conn, node)
	if reason, ok := errors.AsType[denial](plain(err)); ok {
		return nil, revokedError{reason}
	}
	return s, err
}

func begin(ctx context.Context, conn *client.Client, node state.Node) (*session, error) {
	var far peer.Peer
	reply, err := conn.Status(ctx, &nodev1.StatusRequest{}, grpc.Peer(&far))
	if secure, ok := far.AuthInfo.(credentials.TLSInfo); ok && err == nil &&
		secure.State.PeerCertificates[0].Subject.CommonName != reply.GetName() {
		err = fmt.Errorf(
			"it says that it is %s, and has the certificate of %s",
			reply.GetName(),
			secure.State.PeerCertificates[0].Subject.CommonName,
		)
	}
	if err == nil && reply.GetName() != node.Name && reply.GetName() != "" && node.Name != "" {
		err = fmt.Errorf("%s answers at its address, %s", reply.GetName(), node.NodeAPI)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &session{Client: conn, node: node, status: reply}, nil
}

// ask returns a node's status.
func (c *cli) ask(ctx context.Context, node state.Node) (*nodev1.StatusResponse, error) {
	s, err := c.connect(ctx, node)
	if err != nil {
		return nil, plain(err)
	}
	return s.status, s.Close()
}
