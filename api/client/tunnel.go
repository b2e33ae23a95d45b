package client

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"

	"google.golang.org/grpc"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// Through returns a client for the named member, whose connection c's node carries. TLS runs from end to end, so that
// node can neither read nor forge the calls. c must stay open meanwhile.
func (c *Client) Through(name string, user tls.Certificate, cas []byte) (*Client, error) {
	return dialMember(name, user, cas, grpc.WithContextDialer(c.dialThrough(name)))
}

func (c *Client) dialThrough(name string) func(context.Context, string) (net.Conn, error) {
	return func(dialling context.Context, _ string) (net.Conn, error) {
		// The context of a dial ends with the dial, so the tunnel needs one of its own.
		ctx, hangUp := context.WithCancel(context.Background())
		stop := context.AfterFunc(dialling, hangUp)
		defer stop()
		stream, err := c.openTunnel(ctx, name)
		if err != nil {
			hangUp()
			return nil, err
		}
		near, far := net.Pipe()
		go func() {
			defer hangUp()
			_, _ = io.Copy(tunnelWriter{stream}, far)
		}()
		go copyReplies(far, stream)
		return near, nil
	}
}

// openTunnel returns once the node has reached the member.
func (c *Client) openTunnel(ctx context.Context, name string) (nodev1.Node_TunnelClient, error) {
	stream, err := c.Tunnel(ctx)
	if err != nil {
		return nil, err
	}
	_ = stream.Send(&nodev1.TunnelRequest{Node: name}) // if this fails, Recv says why
	if _, err := stream.Recv(); err != nil {           // the first reply is empty
		return nil, err
	}
	return stream, nil
}

// copyReplies closes the connection when either end fails.
func copyReplies(to net.Conn, stream nodev1.Node_TunnelClient) {
	defer to.Close()
	for {
		reply, err := stream.Recv()
		if err != nil {
			return
		}
		if _, err := to.Write(reply.GetData()); err != nil {
			return
		}
	}
}

type tunnelWriter struct{ stream nodev1.Node_TunnelClient }

// Write copies the data, since gRPC may still read a message after it has been sent.
func (w tunnelWriter) Write(data []byte) (int, error) {
	return len(data), w.stream.Send(&nodev1.TunnelRequest{Data: bytes.Clone(data)})
}
