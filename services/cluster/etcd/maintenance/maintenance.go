// Package maintenance looks after the local etcd: its size, its alarms, and whether it is still the cluster's.
//
// It writes nothing to coordinate with other controllers, since a full etcd takes no writes. They go by each other's presence.
package maintenance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Name is the service's. Its detail is a warning.
const Name = "etcd-upkeep"

// Full begins its trouble while etcd takes no writes.
const Full = "etcd is full"

const (
	lookEvery = 5 // seconds
	// patience is for one look, which may defragment gigabytes on a slow disk.
	patience = 10 * time.Minute
)

// Maintenance is the service.
type Maintenance struct {
	Identity    *graph.Value[*identity.Identity]
	MemberCache *graph.Value[*membership.Cache]
	Etcd        *graph.Value[etcd.Member]
}

// Service returns the service.
func (u Maintenance) Service() graph.Service {
	return graph.Service{Name: Name, Needs: graph.Keys(u.Identity, u.MemberCache, u.Etcd), Run: u.run}
}

// A keeper is one run.
type keeper struct {
	etcd   *clientv3.Client
	member etcd.Member
	book   *membership.Cache
	// second is stretched by the slowdown.
	second time.Duration
}

func (u Maintenance) run(ctx context.Context) error {
	client, err := u.Etcd.Get(ctx).Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	k := keeper{
		client,
		u.Etcd.Get(ctx),
		u.MemberCache.Get(ctx),
		time.Duration(u.Identity.Get(ctx).Cluster.Slowdown) * time.Second,
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { k.watchForStraying(ctx) })
	for more := true; more; more = graph.Sleep(ctx, lookEvery*k.second) {
		attempt, cancel := context.WithTimeout(ctx, patience)
		err := k.look(attempt)
		if cancel(); err != nil && ctx.Err() == nil {
			graph.Log(ctx).Warn("to be tried again: " + err.Error())
		}
	}
	return nil
}

func (k keeper) watchForStraying(ctx context.Context) {
	defer graph.Contain(ctx)
	var checked int64
	for v := range k.book.Views(ctx) {
		if v.Revision != checked && membership.Astray(ctx, k.etcd, v.List) {
			k.member.Condemn(etcd.Strayed)
		}
		checked = v.Revision
	}
}

func (k keeper) measure(ctx context.Context) (space, *clientv3.StatusResponse, error) {
	status, err := k.etcd.Status(ctx, k.member.Endpoint)
	if err != nil {
		return space{}, nil, fmt.Errorf("ask etcd for its size: %w", err)
	}
	return space{status.DbSize, status.DbSizeInUse, status.DbSizeQuota}, status, nil
}

func (k keeper) look(ctx context.Context) error {
	s, status, err := k.measure(ctx)
	if err != nil {
		return err
	}
	alarmed := func(kind etcdserverpb.AlarmType) bool {
		return slices.ContainsFunc(
			status.Errors,
			func(text string) bool { return strings.Contains(text, kind.String()) },
		)
	}
	full, corrupt := alarmed(etcdserverpb.AlarmType_NOSPACE), alarmed(etcdserverpb.AlarmType_CORRUPT)
	switch graph.Describe(ctx, s.warning()); {
	case corrupt:
		graph.Trouble(ctx, errors.New("etcd's members hold different data, and serve none until one is rebuilt"))
	case full:
		graph.Trouble(ctx, fmt.Errorf("%s, with %s, and takes only deletions until a tenth is free", Full, s))
		// The apiserver's own compaction begins with a write.
		if _, err := k.etcd.Compact(
			ctx,
			status.Header.Revision,
			clientv3.WithCompactPhysical(),
		); err != nil &&
			!errors.Is(err, rpctypes.ErrCompacted) {
			return fmt.Errorf("compact: %w", err)
		}
	default:
		graph.Ready(ctx)
	}
	if s.wasteful() {
		err = k.defragment(ctx, s)
	}
	if full || corrupt {
		// An alarm whose cause is gone is lifted even if the defragmentation has failed.
		uncleared := k.clearAlarms(ctx, status)
		err = errors.Join(err, uncleared)
	}
	return err
}

// defragment waits its turn, since the member serves nothing meanwhile. Of two that ask at once, the first by name goes.
func (k keeper) defragment(ctx context.Context, s space) error {
	if !mayDefragment(k.book.View(), s.tight(), false) {
		return nil
	}
	k.book.Report(func(p *membership.Presence) { p.Defragmenting = true })
	defer k.book.Report(func(p *membership.Presence) { p.Defragmenting = false })
	for _, alone := range []bool{false, true} { // first the later ones give way, and then the one that is left makes sure
		if !graph.Sleep(ctx, k.second) || !mayDefragment(k.book.View(), s.tight(), !alone) {
			return nil
		}
	}
	graph.Log(ctx).Info("defragmenting", "size", s.size, "used", s.used)
	if _, err := k.etcd.Defragment(ctx, k.member.Endpoint); err != nil {
		return fmt.Errorf("defragment: %w", err)
	}
	graph.Log(ctx).Info("defragmented")
	return nil
}

// clearAlarms lifts those whose cause is gone. The leader first removes a member that differs from the majority, since until then none serves.
func (k keeper) clearAlarms(ctx context.Context, status *clientv3.StatusResponse) error {
	s, _, err := k.measure(ctx)
	if err != nil {
		return err
	}
	alarms, err := k.etcd.AlarmList(ctx)
	if err != nil {
		return err
	}
	list, err := k.etcd.MemberList(ctx)
	if err != nil {
		return err
	}
	self, v := status.Header.MemberId, k.book.View()
	for _, a := range alarms.Alarms {
		i := slices.IndexFunc(list.Members, func(m *etcdserverpb.Member) bool { return m.ID == a.MemberID })
		switch {
		case a.Alarm == etcdserverpb.AlarmType_NOSPACE:
			if !s.roomy() || a.MemberID != self && i >= 0 && v.Presence[list.Members[i].Name].Quorate {
				continue
			}
		case status.Leader != self,
			a.MemberID == self,
			a.MemberID == 0 && len(list.Members) > 1: // the last says that there is no majority
			continue
		case i >= 0 && v.Presence[list.Members[i].Name].Quorate:
			continue // it has yet to see the alarm, and so would not know its data to be damaged
		case i >= 0:
			graph.Log(ctx).Warn("removing a member whose data differs", "member", list.Members[i].Name)
			if _, err := k.etcd.MemberRemove(ctx, a.MemberID); err != nil {
				return err
			}
		}
		if _, err := k.etcd.AlarmDisarm(ctx, (*clientv3.AlarmMember)(a)); err != nil {
			return err
		}
		graph.Log(ctx).Info("cleared an alarm", "alarm", a.Alarm)
	}
	return nil
}
