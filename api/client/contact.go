package client

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/keelson-os/keelson/api/contact"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// Contact reaches a node whose CA is not known yet, and has it prove the
// seed's secret. It returns the cluster's CAs, to be pinned, and a
// client that is good for this one connection. A node without an identity
// returns no CAs; the client can then ask it what is wrong.
func Contact(ctx context.Context, address string, user tls.Certificate, secret string) (*Client, []byte, error) {
	c, state, err := dialStranger(ctx, address, user)
	if err != nil {
		return nil, nil, err
	}
	cas, err := exchangeProofs(ctx, c, state, secret)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("contact %s: %w", address, err), c.Close())
	}
	return c, cas, nil
}

// exchangeProofs has each side prove the secret, and returns the CAs that the node's proof covers.
func exchangeProofs(ctx context.Context, c *Client, state tls.ConnectionState, secret string) ([]byte, error) {
	proof, err := contact.Prove(state, contact.Caller, secret, nil)
	if err != nil {
		return nil, err
	}
	reply, err := c.Contact(ctx, &nodev1.ContactRequest{Proof: proof})
	if err != nil {
		return nil, err
	}
	return reply.GetAuthorities(), contact.Verify(state, contact.Node, secret, reply.GetAuthorities(), reply.GetProof())
}

// Adopt gives an encoded seed to the node whose console shows code. The node
// proves the code before it is told anything. Call [Contact] with the code next.
func Adopt(ctx context.Context, address string, user tls.Certificate, code string, seed []byte) (err error) {
	c, state, err := dialStranger(ctx, address, user)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	if _, err := exchangeProofs(ctx, c, state, code); err != nil {
		return fmt.Errorf("adopt %s: %w", address, err)
	}
	proof, err := contact.Prove(state, contact.Caller, code, seed)
	if err != nil {
		return err
	}
	_, err = c.Adopt(ctx, &nodev1.AdoptRequest{Proof: proof, Seed: seed})
	return err
}

// Unverified returns the status of whoever answers, with nothing to show that it is a node of the caller's.
// Check its CAs some other way before pinning them.
func Unverified(ctx context.Context, address string, user tls.Certificate) (*nodev1.StatusResponse, error) {
	c, _, err := dialStranger(ctx, address, user)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.Status(ctx, &nodev1.StatusRequest{})
}

// UnverifiedName returns the name in the certificate of whoever answers, also if they turn the user's key away.
func UnverifiedName(ctx context.Context, address string, user tls.Certificate) (string, error) {
	c, state, err := dialStranger(ctx, address, user)
	if err != nil {
		return "", err
	}
	defer c.Close()
	return state.PeerCertificates[0].Subject.CommonName, nil
}

// Fingerprint is how a node's console shows the temporary key that it has while it cannot read its own.
func Fingerprint(certificate *x509.Certificate) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(certificate.RawSubjectPublicKeyInfo))
}

// Unpinned returns a client for one connection to whoever answers, and the [Fingerprint] of their key.
// Tell them nothing until that has been compared with the console's.
func Unpinned(ctx context.Context, address string, user tls.Certificate) (*Client, string, error) {
	c, state, err := dialStranger(ctx, address, user)
	if err != nil {
		return nil, "", err
	}
	return c, Fingerprint(state.PeerCertificates[0]), nil
}

// dialStranger makes one TLS connection to whoever answers. The client never makes another, since a proof vouches
// for this connection alone.
func dialStranger(ctx context.Context, address string, user tls.Certificate) (*Client, tls.ConnectionState, error) {
	dialer := tls.Dialer{Config: &tls.Config{
		MinVersion:         tls.VersionTLS13,
		Certificates:       []tls.Certificate{user},
		NextProtos:         []string{"h2"},
		ServerName:         ServerName,
		InsecureSkipVerify: true,
	}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, tls.ConnectionState{}, fmt.Errorf("reach %s: %w", address, err)
	}
	// The connection has its TLS already, so gRPC must add none.
	c, err := dial(address, insecure.NewCredentials(), grpc.WithContextDialer(dialOnce(conn)))
	if err != nil {
		return nil, tls.ConnectionState{}, errors.Join(err, conn.Close())
	}
	state := conn.(*tls.Conn).ConnectionState()
	c.guard.node.Store(state.PeerCertificates[0])
	c.conn.Connect()
	return c, state, nil
}

// dialOnce returns a dialer that hands out the connection, and fails from then on.
func dialOnce(conn net.Conn) func(context.Context, string) (net.Conn, error) {
	var used atomic.Bool
	return func(context.Context, string) (net.Conn, error) {
		if used.Swap(true) {
			return nil, errors.New("the connection on which the node proved itself has ended")
		}
		return conn, nil
	}
}
