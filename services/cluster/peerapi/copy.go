package peerapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
)

// A CopyOffer describes a backup of the cluster's state, of which a member may keep a copy.
type CopyOffer struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	// Revision is that of the backup's header.
	Revision int64 `json:"revision"`
}

// A CopyKeeper is where a member keeps its copies.
type CopyKeeper interface {
	// Wants reports false if it has that backup, or a later one.
	Wants(CopyOffer) (bool, error)
	// Keep reads the backup, and keeps it if it is whole, and one of the CAs has signed it.
	Keep(offer CopyOffer, backup io.Reader, trust *pki.CA) error
}

// SendCopy returns once a member has a copy of a backup, or of a later one. Only a member of etcd may call it.
func (n *Node) SendCopy(ctx context.Context, member string, offer CopyOffer, backup io.Reader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b, answer, err := n.openMember(ctx, member, request{Call: callCopy, Offer: offer})
	if err != nil || !answer.Wanted {
		return err
	}
	if _, err := io.CopyN(b, backup, offer.Size); err != nil {
		return err
	}
	answer, err = receive[reply](b.c)
	if err != nil {
		return err
	}
	if err := answer.failure(); err != nil {
		return fmt.Errorf("it refuses: %.300q", err.Error())
	}
	return nil
}

func (s *Server) serveCopy(ctx context.Context, c conn, r request, authenticated func()) error {
	if _, err := s.admitController(ctx, c, r); err != nil {
		return err
	}
	authenticated()
	wanted, err := s.Copies.Wants(r.Offer)
	if err != nil {
		return reason.BackupNotCopied.Wrap(err)
	}
	b, err := newBulk(c, s.Identity.Cluster.Slowdown)
	if err != nil {
		return reason.BackupNotCopied.Wrap(err)
	}
	if send(c, reply{Wanted: wanted}) == nil && wanted {
		_ = send(c, s.takeCopy(b, r.Offer)) // If this fails, the caller offers it again.
	}
	return nil
}

// takeCopy reads all of the backup even if it is refused, since only then does the caller listen.
func (s *Server) takeCopy(b bulk, offer CopyOffer) reply {
	backup := io.LimitReader(impatient{b}, offer.Size)
	err := s.Copies.Keep(offer, backup, s.trust.Load())
	if err == nil {
		return reply{}
	}
	_, drainErr := io.Copy(io.Discard, backup)
	return failureReply(reason.BackupNotCopied.Wrap(errors.Join(err, drainErr)))
}

// An impatient reader gives up on a caller that has stopped sending.
type impatient struct{ bulk }

func (i impatient) Read(p []byte) (int, error) {
	if err := i.c.SetReadDeadline(time.Now().Add(3 * i.c.timeout)); err != nil {
		return 0, err
	}
	return i.bulk.Read(p)
}
