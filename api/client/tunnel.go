package client

import (
	"context"
	"crypto/tls"
	"io"
	"net"

	"google.golang.org/grpc"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// Through returns a client for the named member, whose connection c's node
// carries. TLS runs from end to end, so that node can neither read nor forge
// the calls. c must stay open meanwhile.
func (c *Client) Through(name string, user tls.Certificate, authorities []byte) (*Client, error) {
	return dialMember(
		name,
		user,
		authorities,
		grpc.WithContextDialer(func(dialling context.Context, _ string) (net.Conn, error) {
			ctx, hangUp := context.WithCancel(context.Background())
			defer context.AfterFunc(dialling, hangUp)()
			stream, err := c.Tunnel(ctx)
			if err == nil {
				_ = stream.Send(&nodev1.TunnelRequest{Node: name}) // the answer says why it failed
				_, err = stream.Recv()                             // an empty one, once the member is reached
			}
			if err != nil {
				hangUp()
				return nil, err
			}
			near, far := net.Pipe()
			go func() { _, _ = io.Copy(sender{stream}, far); hangUp() }()
			go func() {
				defer far.Close()
				for reply, err := stream.Recv(); err == nil; reply, err = stream.Recv() {
					if _, err := far.Write(reply.GetData()); err != nil {
						return
					}
				}
			}()
			return near, nil
		}),
	)
}

type sender struct{ stream nodev1.Node_TunnelClient }

func (s sender) Write(data []byte) (int, error) {
	return len(data), s.stream.Send(&nodev1.TunnelRequest{Data: append([]byte(nil), data...)})
}
