package restore

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
)

// send hands the backup to a node, and points the home at the restored cluster. While the outcome is open, the home
// trusts both the old cluster and the backup's, so that it reaches the node either way.
func (r restore) send(ctx context.Context, node state.Node, s *conn.Session) error {
	home := r.cluster.Home
	unlock, err := home.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	before, err := home.Cluster()
	if err != nil && !errors.Is(err, state.ErrNoCluster) {
		return err
	}
	during, after := homeStates(before, node, string(r.backup.CAs))
	if before.SecretExposed { // The home gives that secret up now, so another try knows the node by its own CAs.
		during.CAs += string(s.LastStatus.GetAuthorities())
	}
	if err := home.Save(during); err != nil {
		return err
	}
	err = r.upload(ctx, s)
	if err == nil {
		if err := home.Save(after); err != nil {
			return err
		}
		return home.DropFirst()
	}
	// The connection was lost, and the node may have taken the backup all the same.
	if code := status.Code(err); code == codes.Unavailable || code == codes.Canceled {
		dropErr := home.DropFirst()
		return errors.Join(conn.Plain(err), dropErr)
	}
	undoErr := putBack(home, before)
	return errors.Join(conn.Plain(err), undoErr)
}

// homeStates returns what the home holds during a restore on a node, and after one that has succeeded.
func homeStates(before state.Cluster, node state.Node, backupCAs string) (during, after state.Cluster) {
	during = before
	during.CAs = before.CAs + backupCAs
	during.Nodes = []state.Node{node}
	during.Endpoint, during.Epoch = state.Node{}, 0 // it may lead to the old controllers
	for _, other := range before.Nodes {
		if other.Name != node.Name && other.NodeAPI != node.NodeAPI {
			during.Put(other)
		}
	}
	after = during
	after.CAs = backupCAs
	after.Undone = conn.CAsWithout(before.Undone+before.CAs, backupCAs)
	return during, after
}

// putBack leaves the home as it was before a restore that was refused.
func putBack(home state.Home, before state.Cluster) error {
	if before.Secret == "" && before.CAs == "" {
		return home.Forget()
	}
	return home.Save(before)
}

// upload sends the file in chunks. The first also carries the rest of the request.
func (r restore) upload(ctx context.Context, s *conn.Session) error {
	next := &nodev1.RestoreRequest{FileKey: r.backup.fileKey, BootId: s.LastStatus.GetBootId(), Force: r.Force}
	for _, list := range r.backup.revocations {
		document, err := revocation.Format.Encode(list)
		if err != nil {
			return err
		}
		next.Revocations = append(next.Revocations, document)
	}
	stream, err := s.Recovery().Restore(ctx)
	if err != nil {
		return err
	}
	err = conn.SendChunks(r.backup.opened.State(), func(chunk []byte) error {
		request := next
		request.Chunk = chunk
		next = &nodev1.RestoreRequest{}
		return stream.Send(request)
	})
	if err != nil {
		return err
	}
	_, err = stream.CloseAndRecv()
	return err
}
