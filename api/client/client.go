// Package client connects to a Keelson node's API.
//
// Use [Contact] once to learn the cluster's CAs, and [New] from then on. [reason.Of] returns the code of an error from
// any call or stream. It is "" if the node was not reached, or is of the first release.
package client

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

const (
	// Port is the node API's TCP port.
	Port = 7443
	// ServerName is in every node's certificate, whatever its address is.
	ServerName = "keelson-node"
)

// A Client calls one node.
type Client struct {
	nodev1.NodeClient
	conn  *grpc.ClientConn
	guard *guard
}

// New returns a client for the node at address, a host and port. It trusts the
// CAs, in PEM, that [Contact] returned. The user's certificate may be
// self-signed: nodes look only at its key.
func New(address string, user tls.Certificate, cas []byte) (*Client, error) {
	return dialMember(address, user, cas)
}

// Cluster returns a client for the cluster's API, on the same connection.
func (c *Client) Cluster() nodev1.ClusterClient { return nodev1.NewClusterClient(c.conn) }

// Host returns a client for the calls that look at the machine, on the same connection.
func (c *Client) Host() nodev1.HostClient { return nodev1.NewHostClient(c.conn) }

// Machine returns a client for updates and disks, on the same connection.
func (c *Client) Machine() nodev1.MachineClient { return nodev1.NewMachineClient(c.conn) }

// Recovery returns a client for backups and lost quorum, on the same connection.
func (c *Client) Recovery() nodev1.RecoveryClient { return nodev1.NewRecoveryClient(c.conn) }

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// dialMember returns a client that trusts only nodes whose certificate one of the CAs has signed.
func dialMember(address string, user tls.Certificate, cas []byte, options ...grpc.DialOption) (*Client, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(cas) {
		return nil, errors.New("the cluster's CAs hold no PEM certificate")
	}
	config := &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{user},
		RootCAs:      pool,
		ServerName:   ServerName,
	}
	return dial(address, credentials.NewTLS(config), options...)
}

func dial(address string, creds credentials.TransportCredentials, options ...grpc.DialOption) (*Client, error) {
	reconnect := backoff.DefaultConfig
	reconnect.MaxDelay = 2 * time.Second // a node that reboots is soon back
	g := &guard{}
	options = append(options,
		grpc.WithPerRPCCredentials(g),
		grpc.WithTransportCredentials(creds),
		grpc.WithChainUnaryInterceptor(callWithReason),
		grpc.WithChainStreamInterceptor(streamWithReason),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnect, MinConnectTimeout: 20 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}),
	)
	conn, err := grpc.NewClient("passthrough:///"+address, options...)
	if err != nil {
		return nil, err
	}
	return &Client{NodeClient: nodev1.NewNodeClient(conn), conn: conn, guard: g}, nil
}
