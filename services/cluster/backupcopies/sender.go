package backupcopies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// Name is the name of the service. Its detail is a warning, since a missing copy does not make a node unhealthy.
const Name = "backup-copies"

const (
	// maxCopies is how many workers get one: the first by name that are connected, and take it.
	maxCopies = 8
	// A worker gets leastTime for a copy, and more for a large one, as if it took slowestRate bytes a second.
	leastTime   = 2 * time.Minute
	slowestRate = 512 << 10
)

// A Sender is the service "backup-copies". It does nothing until it is told of a backup.
type Sender struct {
	// newest holds the path of a backup that has not been looked at yet.
	newest chan string
}

// NewSender returns the sender of a node.
func NewSender() *Sender { return &Sender{newest: make(chan string, 1)} }

// Offer has the workers that lack it get a copy of the backup at a path. It does not wait. Only one goroutine may call
// it, and should do so regularly, so that a worker which was away gets its copy.
func (s *Sender) Offer(path string) {
	select {
	case <-s.newest:
	default:
	}
	s.newest <- path
}

// Service declares the service for the graph. controller is a value that only controllers have.
func (s *Sender) Service(node *graph.Value[*peerapi.Node], controller graph.Key) graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Copies the newest backup of the cluster's state to workers",
		Reason:      reason.BackupNotCopied,
		Needs:       graph.Keys(node, controller),
		Run: func(ctx context.Context) error {
			graph.Ready(ctx)
			n := node.Get(ctx)
			s.run(ctx, n.MemberCache.View, n.SendCopy)
			return nil
		},
	}
}

// A sendFunc is [peerapi.Node.SendCopy].
type sendFunc func(ctx context.Context, member string, offer peerapi.CopyOffer, backup io.Reader) error

func (s *Sender) run(ctx context.Context, view func() membership.View, send sendFunc) {
	r := round{send: send}
	for {
		select {
		case <-ctx.Done():
			return
		case path := <-s.newest:
			if path != r.path {
				r = round{send: send, path: path, have: map[string]bool{}}
			}
			warning := ""
			if err := r.spread(ctx, view()); err != nil && ctx.Err() == nil {
				warning = "no worker has a copy of the newest backup: " + err.Error()
			}
			graph.Describe(ctx, warning)
		}
	}
}

// A round is the copying of one backup.
type round struct {
	send sendFunc
	path string
	// have has the IDs of the keys of the workers that have a copy. A machine that was wiped has another key.
	have map[string]bool
}

// spread fails only if a worker could have taken a copy, and none has one.
func (r round) spread(ctx context.Context, v membership.View) error {
	if v.Leader != v.Self { // Every controller takes backups of its own, and one of them is enough here.
		return nil
	}
	var first error
	copies := 0
	for _, m := range v.Where(func(m *membership.Member) bool { return !m.InEtcd() && !m.Leaving }) {
		if copies == maxCopies || ctx.Err() != nil {
			break
		}
		if !r.have[m.KeyID()] && v.Connected[m.Name] {
			err := r.sendTo(ctx, m.Name)
			r.have[m.KeyID()] = err == nil
			// An upgrade mends the one, and the next backup the other.
			if err != nil && !errors.Is(err, peerapi.ErrOldRelease) && !errors.Is(err, fs.ErrNotExist) {
				err = fmt.Errorf("send one to %s: %w", m.Name, err)
				graph.Log(ctx).Warn(err.Error())
				first = cmp.Or(first, err)
			}
		}
		if r.have[m.KeyID()] {
			copies++
		}
	}
	if copies > 0 {
		return nil
	}
	return first
}

func (r round) sendTo(ctx context.Context, member string) error {
	f, err := os.Open(r.path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	backup, err := backupfile.NewReader(io.NewSectionReader(f, 0, info.Size()))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, leastTime+time.Duration(info.Size()/slowestRate)*time.Second)
	defer cancel()
	offer := peerapi.CopyOffer{Name: filepath.Base(r.path), Size: info.Size(), Revision: backup.Revision}
	if err := r.send(ctx, member, offer, f); err != nil {
		return err
	}
	graph.Log(ctx).Info("a worker has a copy", "node", member, "name", offer.Name)
	return nil
}
