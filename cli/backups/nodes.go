package backups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
)

// A nodeStore is the disks of the machine at an address, or else of the selected node, or else of all members.
type nodeStore struct {
	cluster              conn.Cluster
	address, fingerprint string
	// allowStray lets the machine at the address be one that cannot prove who it is.
	allowStray bool
}

func (s nodeStore) list(ctx context.Context) ([]Backup, error) {
	required, optional, membersErr := s.nodesToAsk(ctx)
	nodes := slices.Concat(required, optional)
	lists, errs := make([][]Backup, len(nodes)), make([]error, len(nodes))
	conn.AtOnce(nodes, func(i int, node state.Node) { lists[i], errs[i] = s.listOn(ctx, node) })
	for _, err := range errs[len(required):] {
		if err != nil {
			s.cluster.UI.Progress("A worker was not asked for its backups: " + err.Error())
		}
	}
	all := slices.Concat(lists...)
	slices.SortStableFunc(all, func(a, b Backup) int { return a.Time.Compare(b.Time) })
	return all, errors.Join(append(errs[:len(required)], membersErr)...)
}

// nodesToAsk returns the nodes that must answer, and the workers, which hold copies, and may have been controllers
// once. If no member can be asked, it returns the error together with the workers that the home remembers.
func (s nodeStore) nodesToAsk(ctx context.Context) (required, optional []state.Node, err error) {
	if s.address != "" {
		return []state.Node{conn.NodeAt("", s.address)}, nil, nil
	}
	if s.cluster.Node != "" {
		required, err = s.cluster.Targets(ctx)
		return required, nil, err
	}
	var source *nodev1.StatusResponse
	listMembers := func(ctx context.Context, session *conn.Session) ([]*nodev1.Member, error) {
		source = session.LastStatus
		return s.cluster.MembersKnownTo(ctx, session)
	}
	members, membersErr := conn.Call(ctx, s.cluster, listMembers)
	known, err := s.cluster.State()
	switch {
	case err != nil:
		return nil, nil, err
	case conn.IsRevoked(membersErr):
		return nil, nil, membersErr
	case membersErr != nil:
		const advice = `workers keep copies of the newest backup, and "keelson backups list --at ADDRESS" asks one`
		return nil, known.Workers, errors.Join(membersErr, errors.New(advice))
	}
	for _, m := range members {
		// Only a controller that works knows which workers are connected.
		if m.GetEtcd() != "" {
			required = append(required, known.Node(m.GetName()))
		} else if conn.IsConnected(m) || !source.GetServing() && !m.GetLeaving() {
			optional = append(optional, known.Node(m.GetName()))
		}
	}
	return required, optional, nil
}

func (s nodeStore) listOn(ctx context.Context, node state.Node) ([]Backup, error) {
	session, err := s.connect(ctx, node)
	if err != nil {
		return nil, conn.Named(cmp.Or(node.Name, s.address), err)
	}
	defer session.Close()
	node.Name = cmp.Or(node.Name, session.LastStatus.GetName())
	place := cmp.Or(node.Name, s.address)
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	reply, err := session.Recovery().ListBackups(ctx, &nodev1.ListBackupsRequest{})
	if err != nil {
		return nil, conn.Named(place, err)
	}
	var all []Backup
	for _, b := range reply.GetBackups() {
		all = append(all, Backup{
			Name:      b.GetName(),
			Place:     place,
			Time:      b.GetTime().AsTime(),
			SizeBytes: b.GetSizeBytes(),
			Kept:      b.GetKept(),
			node:      node,
		})
	}
	return all, nil
}

// connect takes the machine at the address for a stray if it has no certificate of the cluster's.
func (s nodeStore) connect(ctx context.Context, node state.Node) (*conn.Session, error) {
	if s.address == "" && s.fingerprint != "" {
		return nil, errors.New("--fingerprint needs --at")
	}
	session, memberErr := s.cluster.Connect(ctx, node)
	if memberErr == nil || s.address == "" || !s.allowStray || conn.IsRevoked(memberErr) {
		return session, memberErr
	}
	user, err := s.cluster.Home.Admin()
	if err != nil {
		return nil, memberErr
	}
	stray := conn.Stray{Address: s.address, Fingerprint: s.fingerprint}
	session, strayErr := s.cluster.WithStray(stray).DialStray(ctx, user)
	if strayErr == nil {
		return session, nil
	}
	memberErr, strayErr = conn.Plain(memberErr), conn.Plain(strayErr)
	if memberErr.Error() == strayErr.Error() {
		return nil, strayErr // the same line is not printed twice
	}
	return nil, errors.Join(memberErr, strayErr)
}

// fetch takes the first copy that arrives whole, and is the backup of that name.
func (s nodeStore) fetch(ctx context.Context, name string, out *os.File) error {
	// The machine at an address is not asked for its list first, since the user may have to compare its key each time.
	if s.address != "" {
		return conn.Named(s.address, s.fetchWhole(ctx, Backup{Name: name, node: conn.NodeAt("", s.address)}, out))
	}
	copies, err := lookUp(ctx, s, name)
	if err != nil {
		return err
	}
	for i, b := range copies {
		err = conn.Named(b.Place, s.fetchWhole(ctx, b, out))
		if err == nil || ctx.Err() != nil || i == len(copies)-1 {
			break
		}
		s.cluster.UI.Progress(err.Error() + "; trying the copy on " + copies[i+1].Place)
	}
	return err
}

// fetchWhole replaces what the file holds.
func (s nodeStore) fetchWhole(ctx context.Context, b Backup, out *os.File) error {
	if _, err := out.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if err := out.Truncate(0); err != nil {
		return err
	}
	if err := s.fetchFrom(ctx, b.node, b.Name, out); err != nil {
		return err
	}
	_, err := openNamed(out, b.Name)
	return err
}

func (s nodeStore) fetchFrom(ctx context.Context, node state.Node, name string, out io.Writer) error {
	session, err := s.connect(ctx, node)
	if err != nil {
		return err
	}
	defer session.Close()
	stream, err := session.Recovery().FetchBackup(ctx, &nodev1.FetchBackupRequest{Name: name})
	if err != nil {
		return err
	}
	return conn.CopyChunks(out, stream)
}

func (s nodeStore) removeAll(ctx context.Context, copies []Backup) error {
	for _, b := range copies {
		if err := s.remove(ctx, b); err != nil {
			return err
		}
		s.cluster.UI.Progress(b.Place + ": deleted " + b.Name)
	}
	return nil
}

func (s nodeStore) remove(ctx context.Context, b Backup) error {
	return s.cluster.On(ctx, b.node, conn.Bounded(func(ctx context.Context, session *conn.Session) error {
		_, err := session.Recovery().DeleteBackup(ctx, &nodev1.DeleteBackupRequest{Name: b.Name})
		if status.Code(err) == codes.Unimplemented {
			return fmt.Errorf("it runs %s, which cannot delete a backup; upgrade it first",
				session.LastStatus.GetVersion())
		}
		return err
	}))
}
