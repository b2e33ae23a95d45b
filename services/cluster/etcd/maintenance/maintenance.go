// Package maintenance looks after the local etcd: its size, its alarms, and whether it is still the cluster's.
//
// It writes nothing to coordinate with other controllers, since a full etcd takes no writes. The restart lock needs
// none.
package maintenance

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Name is the name of the service. While it runs, its detail is a warning about the quota.
const Name = "etcd-upkeep"

// Full begins the service's trouble while etcd takes no writes.
const Full = "etcd is full"

const (
	checkEvery = 5 // seconds
	// checkTimeout bounds one check, which may defragment gigabytes on a slow disk.
	checkTimeout = 10 * time.Minute
)

// Maintenance is the service "etcd-upkeep".
type Maintenance struct {
	Identity    *graph.Value[*identity.Identity]
	MemberCache *graph.Value[*membership.Cache]
	Etcd        *graph.Value[etcd.Member]
}

// Service runs while the local member is part of a quorum.
func (s Maintenance) Service() graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Defragments etcd, watches its quota and clears its alarms",
		Needs:       graph.Keys(s.Identity, s.MemberCache, s.Etcd),
		Run:         s.run,
	}
}

// A maintainer is one run of the service.
type maintainer struct {
	etcd    *clientv3.Client
	member  etcd.Member
	members *membership.Cache
	// second is stretched by the slowdown.
	second time.Duration
}

func (s Maintenance) run(ctx context.Context) error {
	member := s.Etcd.Get(ctx)
	client, err := member.Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	m := maintainer{
		etcd:    client,
		member:  member,
		members: s.MemberCache.Get(ctx),
		second:  time.Duration(s.Identity.Get(ctx).Cluster.Slowdown) * time.Second,
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { m.watchForStraying(ctx) })
	for range retry.Poll(ctx, checkEvery*m.second) {
		if err := m.check(ctx); err != nil && ctx.Err() == nil {
			graph.Log(ctx).Warn("to be tried again: " + err.Error())
		}
	}
	return nil
}

// watchForStraying condemns the local data if it contradicts the member list that the other controllers have.
func (m maintainer) watchForStraying(ctx context.Context) {
	defer graph.Contain(ctx)
	var checked int64
	for v := range m.members.Views(ctx) {
		if v.Revision != checked && membership.HasDiverged(ctx, m.etcd, v.List) {
			m.member.Condemn(etcd.Strayed)
		}
		checked = v.Revision
	}
}

func (m maintainer) measure(ctx context.Context) (space, *clientv3.StatusResponse, error) {
	status, err := m.etcd.Status(ctx, m.member.Endpoint)
	if err != nil {
		return space{}, nil, fmt.Errorf("ask etcd for its size: %w", err)
	}
	return space{status.DbSize, status.DbSizeInUse, status.DbSizeQuota}, status, nil
}

func (m maintainer) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	s, status, err := m.measure(ctx)
	if err != nil {
		return err
	}
	full := hasAlarm(status, etcdserverpb.AlarmType_NOSPACE)
	corrupt := hasAlarm(status, etcdserverpb.AlarmType_CORRUPT)
	graph.Describe(ctx, s.warning())
	switch {
	case corrupt:
		graph.Trouble(ctx, errMembersDiffer)
	case full:
		graph.Trouble(ctx, s.fullError())
		// The apiserver cannot do this, since its own compaction begins with a write.
		_, err := m.etcd.Compact(ctx, status.Header.Revision, clientv3.WithCompactPhysical())
		if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
			return fmt.Errorf("compact: %w", err)
		}
	default:
		graph.Ready(ctx)
	}
	if s.wasteful() {
		err = m.defragment(ctx, s)
	}
	if full || corrupt {
		// An alarm whose cause is gone is cleared even if the defragmentation has failed.
		clearErr := m.clearAlarms(ctx, status)
		err = errors.Join(err, clearErr)
	}
	return err
}

// defragment takes the restart lock, since the member serves nothing meanwhile.
func (m maintainer) defragment(ctx context.Context, s space) error {
	if !mayDefragment(m.members.View(), s.tight()) {
		return nil
	}
	hold, err := m.members.TakeLock(ctx, s.outage())
	if _, refused := errors.AsType[*membership.Refusal](err); refused {
		return nil // The next check tries again.
	}
	if err != nil {
		return err
	}
	defer hold.Release()
	graph.Log(ctx).Info("defragmenting", "size", s.size, "used", s.used)
	if _, err := m.etcd.Defragment(ctx, m.member.Endpoint); err != nil {
		return fmt.Errorf("defragment: %w", err)
	}
	graph.Log(ctx).Info("defragmented")
	return nil
}
