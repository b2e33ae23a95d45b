package peerapi

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
)

// Capture has a member, which may be this node, capture volumes. It is as [capturelink.Call], and its errors name the
// member. Only a member of etcd may call it. It has no time limit, since a first backup may take days.
func (n *Node) Capture(ctx context.Context, member string, r capturelink.Request, to capturelink.Receiver) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b, _, err := n.openMember(ctx, member, request{Call: callCapture})
	if err == nil {
		err = capturelink.Call(ctx, b, r, to)
	}
	if err != nil {
		return fmt.Errorf("capture the volumes of %s: %w", member, err)
	}
	return nil
}

func (s *Server) serveCapture(ctx context.Context, c conn, r request, authenticated func()) error {
	ctx, err := s.admitController(ctx, c, r)
	if err != nil {
		return err
	}
	authenticated()
	b, err := newBulk(c, s.Identity.Cluster.Slowdown)
	if err != nil {
		return reason.CaptureFailed.Wrap(err)
	}
	if send(c, reply{}) == nil && capturelink.SendEnd(b, s.Capture(ctx, b)) == nil {
		b.linger()
	}
	return nil
}
