package membership

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
)

// epochLength is the least distance between two recovery epochs. It is more revisions than etcd writes in a minute.
const epochLength = 1_000_000_000

// RecoveryEpoch returns the revision at which the cluster was last restored or recovered, or 0 if it never was.
func (l List) RecoveryEpoch() int64 { return l.Revision / epochLength * epochLength }

// uncommitted reports whether a restore or a recovery has made the list, and etcd does not hold it yet.
func (l List) uncommitted() bool { return l.Revision != 0 && l.Revision == l.RecoveryEpoch() }

// NextRecoveryEpoch returns a revision far beyond one of etcd's. It grows with the clock, so it is also beyond the
// epochs that were started from the same data earlier.
func NextRecoveryEpoch(revision int64, now time.Time) int64 {
	minutes := int64(now.Sub(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)) / time.Minute)
	return max(revision/epochLength+2, minutes) * epochLength
}

// Recovered returns the list of a new recovery epoch, in which self is etcd's only member. self brings its name, its
// key, its machine ID and its ID in etcd. It inherits the rest from the member of that name, if there is one. The other
// controllers stay members, and join etcd again if they return.
func (l List) Recovered(epoch int64, self Member, podRanges []string) (List, error) {
	self.Roles = []string{config.Controller, config.Worker}
	self.Voter = true
	self.Step = l.Keys.Rotation.Step
	switch old := l.Members[self.Name]; {
	case old == nil:
		index, err := l.freeIndex(&self, podRanges)
		if err != nil {
			return List{}, err
		}
		self.Index = index
	case old.Has(config.Controller):
		self.Roles, self.Index, self.Group = old.Roles, old.Index, old.Group
	case old.Leaving || bytes.Equal(old.Key, self.Key):
		self.Index, self.Group = old.Index, old.Group
	default:
		return List{}, RefuseAs(Denied, reason.NodeNameTaken,
			"%s is the name of one of the cluster's workers; give this machine another", self.Name)
	}
	members := []*Member{&self}
	for name, m := range l.Members {
		if name != self.Name {
			members = append(members, m.matchingEtcd(nil))
		}
	}
	return l.with(Update{Revision: epoch, Whole: true, Members: members}), nil
}

// commitEpoch replaces the membership in etcd with the list of a new recovery epoch.
func (s *Store) commitEpoch(ctx context.Context, list List) error {
	e, err := s.editForEpoch(ctx, list)
	if err != nil {
		return err
	}
	ops, err := e.operations()
	if err != nil {
		return err
	}
	// The writes may not fit in one transaction. Nobody reads them before the last one has set the revision, and
	// after a power cut they are all made again.
	ops = append(ops, clientv3.OpPut(revisionKey, ""))
	notCommitted := clientv3.Compare(clientv3.ModRevision(revisionKey), "<", list.Revision)
	for batch := range slices.Chunk(ops, maxBatch) {
		if _, err := s.etcd.Txn(ctx).If(notCommitted).Then(batch...).Commit(); err != nil {
			return fmt.Errorf("write the membership to etcd: %w", err)
		}
	}
	return nil
}

// editForEpoch returns the writes that make etcd's membership equal to a list. The state of the rotation stays as etcd
// has it, because it belongs with the CAs that are there.
func (s *Store) editForEpoch(ctx context.Context, list List) (edit, error) {
	getNames := clientv3.OpGet(membersPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	reply, err := s.etcd.Txn(ctx).Then(getNames, clientv3.OpGet(keysKey)).Commit()
	if err != nil {
		return edit{}, fmt.Errorf("read the membership from etcd: %w", err)
	}
	if reply.Header.Revision < list.Revision {
		return edit{}, fmt.Errorf("etcd is at revision %d, and the cluster was restored or recovered at %d",
			reply.Header.Revision, list.Revision)
	}
	keys := list.Keys
	keys.Rotation = Rotation{}
	e := edit{keys: &keys}
	if err := s.signRevocations(e.keys); err != nil {
		return edit{}, err
	}
	if list.Restored { // Any token may have been revoked or used up since the backup.
		e.allTokensEnd = endRestore
	}
	for _, entry := range reply.Responses[1].GetResponseRange().Kvs {
		stored, err := keysFormat.Decode(entry.Value)
		if err != nil {
			return edit{}, err
		}
		e.keys.Rotation = stored.Rotation
	}
	for _, entry := range reply.Responses[0].GetResponseRange().Kvs {
		name := strings.TrimPrefix(string(entry.Key), membersPrefix)
		if list.Members[name] == nil {
			e.gone = append(e.gone, name)
		}
	}
	for _, m := range list.Members {
		clamped := *m
		clamped.Step = min(m.Step, e.keys.Rotation.Step)
		e.members = append(e.members, &clamped)
	}
	return e.withWatchedTokens(keys), nil
}

// HasDiverged reports whether an etcd that has a quorum lacks a change which other controllers have made. Such an etcd
// has split off from the cluster, and must not serve.
func HasDiverged(ctx context.Context, etcd clientv3.KV, list List) bool {
	if list.uncommitted() || len(list.Voters()) < 2 {
		return false
	}
	reply, err := etcd.Get(ctx, revisionKey)
	return err == nil && revisionOf(reply.Kvs) < list.Revision
}

// CheckRecovery says why this controller must not go on without the others, or returns nil. A cluster's only
// controller always may: its recovery makes every watcher read etcd afresh.
func (v View) CheckRecovery() error {
	voters := v.Voters()
	working := 0
	for _, m := range voters {
		if v.Reaches(m.Name) && v.Presence[m.Name].Damaged == "" {
			working++
		}
	}
	switch self := v.Members[v.Self]; {
	case v.HasNoList(): // The recovered cluster would have no other member.
		return RefuseAs(Denied, reason.CannotRecoverHere, "this node has lost its list of members")
	case self == nil || !self.Voter || v.Refused() != nil:
		return RefuseAs(Denied, reason.CannotRecoverHere, "this node has no vote in etcd")
	case v.Presence[v.Self].Damaged != "":
		return RefuseAs(Denied, reason.CannotRecoverHere, "this controller's data is damaged")
	case len(voters) > 1 && working > len(voters)/2:
		// The CLI of the first release looks for the words before the colon, so they must stay.
		return RefuseAs(Unsafe, reason.QuorumNotLost,
			"the quorum is not lost: %d of %d controllers are connected", working, len(voters))
	}
	return nil
}
