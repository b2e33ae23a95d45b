package client_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/contact"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// newCertificate returns a self-signed certificate that serves as a node's, as its CA, or as a user's.
func newCertificate(t *testing.T) (certificate tls.Certificate, inPEM []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{DNSNames: []string{client.ServerName}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := x509.ParseCertificate(der)
	if err != nil {
		t.Fatal(err)
	}
	certificate = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: parsed}
	return certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// A fakeNode serves a few calls on the loopback interface, to one user.
type fakeNode struct {
	nodev1.UnimplementedNodeServer
	name, secret string
	// failure ends Reboot and Logs.
	failure error
	// members are the addresses to which Tunnel leads, by name.
	members map[string]string

	address           string
	certificate, user tls.Certificate
	ca                []byte
	adopted           atomic.Pointer[[]byte]
}

func (n *fakeNode) start(t *testing.T) *fakeNode {
	t.Helper()
	n.certificate, n.ca = newCertificate(t)
	n.user, _ = newCertificate(t)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	n.address = listener.Addr().String()
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		MinVersion:       tls.VersionTLS13,
		Certificates:     []tls.Certificate{n.certificate},
		ClientAuth:       tls.RequireAnyClientCert,
		VerifyConnection: n.verify,
	})))
	nodev1.RegisterNodeServer(server, n)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return n
}

func (n *fakeNode) verify(conn tls.ConnectionState) error {
	if !conn.PeerCertificates[0].Equal(n.user.Leaf) {
		return errors.New("unknown key")
	}
	return nil
}

func (n *fakeNode) connect(t *testing.T, user tls.Certificate, ca []byte) *client.Client {
	t.Helper()
	c, err := client.New(n.address, user, ca)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func (n *fakeNode) Status(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	return &nodev1.StatusResponse{Name: n.name}, nil
}

func (n *fakeNode) Reboot(context.Context, *nodev1.RebootRequest) (*nodev1.RebootResponse, error) {
	return &nodev1.RebootResponse{}, n.failure
}

func (n *fakeNode) Logs(*nodev1.LogsRequest, nodev1.Node_LogsServer) error { return n.failure }

// Contact gives its proof to anybody, so that it is the client that must notice a wrong secret.
func (n *fakeNode) Contact(ctx context.Context, _ *nodev1.ContactRequest) (*nodev1.ContactResponse, error) {
	proof, err := contact.Prove(connection(ctx), contact.Node, n.secret, n.ca)
	return &nodev1.ContactResponse{Proof: proof, Authorities: n.ca}, err
}

func (n *fakeNode) Adopt(ctx context.Context, request *nodev1.AdoptRequest) (*nodev1.AdoptResponse, error) {
	n.adopted.Store(new(request.GetSeed()))
	err := contact.Verify(connection(ctx), contact.Caller, n.secret, request.GetSeed(), request.GetProof())
	return &nodev1.AdoptResponse{}, err
}

func connection(ctx context.Context) tls.ConnectionState {
	p, _ := peer.FromContext(ctx)
	return p.AuthInfo.(credentials.TLSInfo).State
}

func (n *fakeNode) Tunnel(stream nodev1.Node_TunnelServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	address, known := n.members[first.GetNode()]
	if !known {
		return status.Error(codes.NotFound, "no such member")
	}
	conn, err := new(net.Dialer).DialContext(stream.Context(), "tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	go copyRequests(conn, stream)
	var data []byte
	for {
		if err := stream.Send(&nodev1.TunnelResponse{Data: data}); err != nil {
			return err
		}
		buffer := make([]byte, 4096)
		count, err := conn.Read(buffer)
		if err != nil {
			return err
		}
		data = buffer[:count]
	}
}

func copyRequests(to net.Conn, stream nodev1.Node_TunnelServer) {
	defer to.Close()
	for {
		request, err := stream.Recv()
		if err != nil {
			return
		}
		_, _ = to.Write(request.GetData()) // the other direction notices a failure
	}
}
