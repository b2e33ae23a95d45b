package nodeapi

import (
	"context"
	"io"
	"net"
	"net/netip"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

const (
	tunnelDialTimeout = 10 * time.Second
	tunnelBufferSize  = 16 << 10
)

// Tunnel leads only to a member's node API, which checks the caller's key itself.
func (s *server) Tunnel(stream nodev1.Node_TunnelServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	conn, err := s.dialMember(stream.Context(), first.GetNode())
	if err != nil {
		return err
	}
	defer conn.Close()
	go func() {
		defer conn.Close() // this ends the other direction too
		_, _ = io.Copy(conn, readMessages(nil, stream.Recv, (*nodev1.TunnelRequest).GetData))
	}()
	// The first message is empty, and says that the member is reached.
	if err := stream.Send(&nodev1.TunnelResponse{}); err != nil {
		return err
	}
	for {
		data := make([]byte, tunnelBufferSize)
		n, err := conn.Read(data)
		if err != nil {
			return nil // one side has hung up, which is how a tunnel ends
		}
		if err := stream.Send(&nodev1.TunnelResponse{Data: data[:n]}); err != nil {
			return err
		}
	}
}

func (s *server) dialMember(ctx context.Context, name string) (net.Conn, error) {
	view, err := s.view()
	if err != nil {
		return nil, err
	}
	m, err := view.Named(name)
	if err != nil {
		return nil, toStatus(err)
	}
	record := view.Records[m.Name]
	if record == nil {
		return nil, status.Errorf(codes.Unavailable, "%s has not told %s its address", m.Name, view.Self)
	}
	dialer := net.Dialer{Timeout: tunnelDialTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(record.Address, client.Port).String())
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "%s cannot reach it: %v", view.Self, err)
	}
	return conn, nil
}
