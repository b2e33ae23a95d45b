package membership

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
)

// eraLength is more revisions than an era has writes in a minute.
const eraLength = 1_000_000_000

// RecoveryEpoch returns the revision at which the cluster was last refounded, or about that. It is 0 for one that never was.
func (r List) RecoveryEpoch() int64 { return r.Revision / eraLength * eraLength }

// uncommitted reports whether the roster is a refounder's, which etcd does not hold yet.
func (r List) uncommitted() bool { return r.Revision != 0 && r.Revision == r.RecoveryEpoch() }

// NextRecoveryEpoch returns a revision far beyond one of etcd's. It is also beyond those of other eras that
// were begun from the same data before, since it counts the minutes.
func NextRecoveryEpoch(revision int64, now time.Time) int64 {
	minutes := int64(now.Sub(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)) / time.Minute)
	return max(revision/eraLength+2, minutes) * eraLength
}

// Recovered returns the roster of a new era, in which founder alone has a seat. Its name, key, machine and seat are its own;
// all else is that of the member whose place it takes, if there is one. Other controllers stay members, and queue for seats if they return.
func (r List) Recovered(era int64, founder Member, podRanges []string) (next List, err error) {
	founder.Roles, founder.Voter, founder.Step = []string{config.Controller, config.Worker}, true, r.Keys.Rotation.Step
	switch old := r.Members[founder.Name]; {
	case old == nil:
		founder.Index, err = r.findRoom(&founder, podRanges)
	case old.Has(config.Controller):
		founder.Roles, founder.Index, founder.Group = old.Roles, old.Index, old.Group
	case old.Leaving || bytes.Equal(old.Key, founder.Key):
		founder.Index, founder.Group = old.Index, old.Group
	default:
		err = Refuse(Denied, "%s is the name of one of the cluster's workers; give this machine another", founder.Name)
	}
	members := []*Member{&founder}
	for _, m := range r.Where(func(m *Member) bool { return m.Name != founder.Name }) {
		members = append(members, new(withSeat(*m, nil)))
	}
	return r.with(Update{Revision: era, Whole: true, Members: members}), err
}

// commitEra makes etcd's membership the roster's. The rotation stays etcd's, which goes with the authorities there.
func (s *Store) commitEra(ctx context.Context, r List) error {
	reply, err := s.etcd.Txn(ctx).
		Then(clientv3.OpGet(membersPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly()), clientv3.OpGet(keysKey)).
		Commit()
	if err != nil {
		return fmt.Errorf("read the membership from etcd: %w", err)
	} else if reply.Header.Revision < r.Revision {
		return fmt.Errorf(
			"etcd is at revision %d, and the cluster has begun anew at %d",
			reply.Header.Revision,
			r.Revision,
		)
	}
	e := edit{keys: &Keys{Users: r.Keys.Users, Revocations: r.Keys.Revocations}}
	if err := s.sign(e.keys); err != nil {
		return err
	}
	if r.Restored { // any of them may have been revoked, or used up, since the backup
		e.also = append(e.also, deleteTokens())
	}
	for _, entry := range reply.Responses[1].GetResponseRange().Kvs {
		stored, err := keysFormat.Decode(entry.Value)
		if err != nil {
			return err
		}
		e.keys.Rotation = stored.Rotation
	}
	for _, entry := range reply.Responses[0].GetResponseRange().Kvs {
		if name := string(entry.Key[len(membersPrefix):]); r.Members[name] == nil {
			e.gone = append(e.gone, name)
		}
	}
	for _, m := range r.Members {
		clamped := *m
		clamped.Step = min(m.Step, e.keys.Rotation.Step)
		e.members = append(e.members, &clamped)
	}
	ops, err := e.operations()
	if err != nil {
		return err
	}
	// A transaction takes 128 operations. Nobody reads them before the last, and after a cut they are all written again.
	for batch := range slices.Chunk(append(ops, clientv3.OpPut(revisionKey, "")), 100) {
		if _, err := s.etcd.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(revisionKey), "<", r.Revision)).
			Then(batch...).
			Commit(); err != nil {
			return fmt.Errorf("write the membership to etcd: %w", err)
		}
	}
	return nil
}

// Astray reports whether an etcd that has a quorum lacks a change which other controllers have made. It is then not the cluster's any more.
func Astray(ctx context.Context, etcd clientv3.KV, r List) bool {
	if r.uncommitted() || len(r.Voters()) < 2 {
		return false
	}
	reply, err := etcd.Get(ctx, revisionKey)
	return err == nil && revisionOf(reply.Kvs) < r.Revision
}

// Voters returns the members that vote in etcd, by name.
func (r List) Voters() []*Member { return r.Where(func(m *Member) bool { return m.Voter }) }

// CheckRecovery reports whether this controller may go on without the others. The only one may, which has all watchers read afresh.
func (v View) CheckRecovery() error {
	voters := v.Voters()
	working := slices.DeleteFunc(
		slices.Clone(voters),
		func(m *Member) bool { return !v.InTouch(m.Name) || v.Presence[m.Name].Damaged != "" },
	)
	switch self := v.Members[v.Self]; {
	case v.HasNoList(): // the new era would have no other member
		return Refuse(Denied, "this node has lost its list of members")
	case self == nil || !self.Voter || v.Refusal() != "":
		return Refuse(Denied, "this node has no vote in etcd")
	case v.Presence[v.Self].Damaged != "":
		return Refuse(Denied, "this controller's data is damaged")
	case len(voters) > 1 && len(working) > len(voters)/2:
		return Refuse(Unsafe, "the quorum is not lost: %d of %d controllers are in touch", len(working), len(voters))
	}
	return nil
}
