package client

import (
	"context"
	"crypto/x509"
	"sync/atomic"

	"google.golang.org/grpc/credentials"
)

// A Check decides whether a call may go to the node that has a certificate. The method is gRPC's full name. The call
// fails with the check's error, which should be a gRPC status with the code PermissionDenied or Unauthenticated.
type Check func(method string, node *x509.Certificate) error

// Guard has each later call checked before anything of it is sent, also after the client has connected again.
func (c *Client) Guard(check Check) { c.guard.check.Store(&check) }

// Certificate returns that of the node which got the last call, or nil before the first.
func (c *Client) Certificate() *x509.Certificate { return c.guard.node.Load() }

// A guard adds no credentials to a call. It takes their place since gRPC asks for those once it has the connection.
type guard struct {
	check atomic.Pointer[Check]
	// node is set from the start for a connection whose TLS gRPC does not see.
	node atomic.Pointer[x509.Certificate]
}

func (g *guard) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	call, _ := credentials.RequestInfoFromContext(ctx)
	node := g.node.Load()
	if secure, ok := call.AuthInfo.(credentials.TLSInfo); ok {
		node = secure.State.PeerCertificates[0]
		g.node.Store(node)
	}
	var err error
	if check := g.check.Load(); check != nil {
		err = (*check)(call.Method, node)
	}
	return nil, err
}

func (*guard) RequireTransportSecurity() bool { return false }
