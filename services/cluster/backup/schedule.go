package backup

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/backupfile"
	"github.com/keelson-os/keelson/storage/bucket"
)

// Name is the service's. Its detail is a warning: a failed backup is no reason to take a node for unhealthy.
const Name = "backups"

const (
	// settle is the wait after a start, and between two looks at whether one is due.
	settle = 2 * time.Minute
	// patience is for one backup and its upload.
	patience = 2 * time.Hour
	// maxScheduled is the room that an epoch's backups may take on the state partition. The newest stays in any case.
	maxScheduled = 2 << 30
	// examineEvery is for the only controller, which has no others to notice damage to its data.
	examineEvery = time.Hour
)

// Schedule is the service.
type Schedule struct {
	Keeper Keeper
	// OnTrial reports whether the node may yet go back to the release that it ran before.
	OnTrial func() bool

	Identity          *graph.Value[*identity.Identity]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	MemberCache       *graph.Value[*membership.Cache]
	Etcd              *graph.Value[etcd.Member]
	EtcdDir           *graph.Value[string]
	Store             *graph.Value[*membership.Store]
	Config            *graph.Value[*configrollout.Store]
	Settings          *graph.Value[config.Backups]
	Proxy             *graph.Value[nodeconfig.Proxy]

	Source *graph.Value[*Source]
}

// Service returns the service.
func (s Schedule) Service() graph.Service {
	return graph.Service{
		Name: Name,
		Needs: graph.Keys(
			s.Identity,
			s.ControllerSecrets,
			s.MemberCache,
			s.Etcd,
			s.EtcdDir,
			s.Store,
			s.Config,
			s.Settings,
			s.Proxy,
		),
		Provides: graph.Keys(s.Source),
		Run:      s.run,
	}
}

// A shift is one run of the service.
type shift struct {
	Schedule
	source *Source
	// uploaded is the name of the last backup that it put into the bucket.
	uploaded string
	examined time.Time
}

func (s Schedule) run(ctx context.Context) error {
	member, book := s.Etcd.Get(ctx), s.MemberCache.Get(ctx)
	client, err := member.Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	source := &Source{
		keeper:   s.Keeper,
		folder:   s.EtcdDir.Get(ctx),
		id:       s.Identity.Get(ctx),
		seat:     s.ControllerSecrets.Get(ctx),
		etcd:     client,
		members:  s.Store.Get(ctx),
		settings: s.Config.Get(ctx),
		condemn: func(damage etcd.Damage) {
			if v := book.View(); v.CheckStop(v.Self) == nil { // or else it could not be rebuilt
				member.Condemn(damage)
			}
		},
	}
	s.Source.Provide(ctx, source)
	work := shift{Schedule: s, source: source}
	for graph.Sleep(ctx, min(settle, time.Duration(s.Settings.Get(ctx).Every))) {
		attempt, cancel := context.WithTimeout(ctx, patience)
		err := work.look(attempt)
		if cancel(); err == nil {
			graph.Describe(ctx, "")
		} else if ctx.Err() == nil {
			graph.Log(ctx).Warn(err.Error())
			graph.Describe(ctx, "backups are failing: "+err.Error())
		}
	}
	return nil
}

// look does all that is due.
func (s *shift) look(ctx context.Context) error {
	plan, v := s.Settings.Get(ctx), s.MemberCache.Get(ctx).View()
	if len(v.Voters()) == 1 && time.Since(s.examined) > examineEvery {
		if err := s.source.Examine(ctx); err != nil { // a backup would fail in the same way
			return err
		}
		s.examined = time.Now()
	}
	var errs []error
	if !plan.Off {
		errs = append(errs, s.backUp(ctx, plan, v))
	}
	if !s.OnTrial() {
		origin := etcd.OriginOf(s.source.id, s.source.seat.Secrets, v.List)
		errs = append(errs, s.Keeper.KeepLeftovers(ctx, s.source.folder, *origin))
	}
	return errors.Join(errs...)
}

func (s *shift) backUp(ctx context.Context, plan config.Backups, v membership.View) error {
	now, err := s.source.epoch(ctx, v.RecoveryEpoch())
	if err != nil {
		return err
	}
	all, err := backupfile.List(s.Keeper.Dir)
	if err != nil {
		return err
	}
	newest, current := s.source.current(all, now, time.Duration(plan.Every), v.Keys.Rotation)
	if !current {
		if newest, err = s.source.rotate(ctx, all, now, plan.Keep); err != nil {
			return err
		}
		s.examined = time.Now()
		graph.Log(ctx).Info("took a backup", "name", newest.Name, "bytes", newest.Size)
	}
	if plan.S3 == nil || v.Leader != v.Self || newest.Name == s.uploaded {
		return nil
	}
	b, err := bucket.Open(*plan.S3, through(s.Proxy.Get(ctx)))
	if err != nil {
		return err
	}
	if err := s.source.upload(ctx, b, newest, now, plan.Keep); err != nil {
		return err
	}
	graph.Log(ctx).Info("the bucket has the newest backup", "name", newest.Name)
	s.uploaded = newest.Name
	return nil
}

func (s *Source) header(name string) (backupfile.Header, error) {
	return backupfile.ReadHeader(filepath.Join(s.keeper.Dir, name))
}

// current returns the newest backup, and whether it will do. One from before a rotation or a restore will not:
// workers would not know the cluster that it brings back.
func (s *Source) current(
	all []backupfile.Entry, now epoch, every time.Duration, r membership.Rotation,
) (backupfile.Entry, bool) {
	for _, e := range slices.Backward(all) {
		if e.Time.After(time.Now()) || !now.owns(e, s.header) { // one from the future was taken by a wrong clock
			continue
		}
		h, err := s.header(e.Name)
		return e, err == nil && h.Examined && time.Since(e.Time) < every && (h.Step == r.Step || r.Stage != "")
	}
	return backupfile.Entry{}, false
}

// rotate takes a backup, and only if that is sound deletes the epoch's oldest ones.
func (s *Source) rotate(ctx context.Context, all []backupfile.Entry, now epoch, keep int) (backupfile.Entry, error) {
	f, h, err := s.Take(ctx)
	if err != nil {
		return backupfile.Entry{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return backupfile.Entry{}, err
	}
	if err := atomicfile.Name(f, filepath.Join(s.keeper.Dir, h.Name())); err != nil {
		return backupfile.Entry{}, err
	}
	newest, _ := backupfile.Parse(h.Name(), info.Size())
	var errs []error
	for _, old := range now.expired(all, newest, s.header, keep, maxScheduled) {
		errs = append(errs, os.RemoveAll(filepath.Join(s.keeper.Dir, old.Name)))
	}
	return newest, errors.Join(errs...)
}

// upload deletes only the epoch's backups, and only once the new one is there.
func (s *Source) upload(ctx context.Context, b *bucket.Bucket, e backupfile.Entry, now epoch, keep int) error {
	all, err := b.List(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(all, e) {
		f, err := os.Open(filepath.Join(s.keeper.Dir, e.Name))
		if err != nil {
			return err
		}
		defer f.Close()
		if err := b.Put(ctx, e, f); err != nil {
			return err
		}
	}
	// Only a cluster that was never restored is sure to be alone in its era, and so to own what names no epoch.
	if now.era != 0 {
		all = slices.DeleteFunc(all, func(other backupfile.Entry) bool { return other.Epoch == "" })
	}
	header := func(name string) (backupfile.Header, error) { return b.Header(ctx, name) }
	var errs []error
	for _, old := range now.expired(all, e, header, keep, math.MaxInt64) {
		errs = append(errs, b.Remove(ctx, old.Name))
	}
	return errors.Join(errs...)
}

func through(p nodeconfig.Proxy) func(*http.Request) (*url.URL, error) {
	pick := (&httpproxy.Config{HTTPProxy: p.Address(), HTTPSProxy: p.Address(), NoProxy: strings.Join(p.Except, ",")}).ProxyFunc()
	return func(r *http.Request) (*url.URL, error) { return pick(r.URL) }
}
