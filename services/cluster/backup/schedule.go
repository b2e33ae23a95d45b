package backup

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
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

// Name is the name of the service. Its detail is a warning, since a failed backup does not make a node unhealthy.
const Name = "backups"

const (
	// checkInterval is the wait after a start, and between two checks of whether a backup is due.
	checkInterval = 2 * time.Minute
	// backupTimeout is for one backup and its upload.
	backupTimeout = 2 * time.Hour
	// maxScheduled is the room that a lineage's backups may take on the state partition. The newest stays in any case.
	maxScheduled = 2 << 30
	// examineEvery is for a cluster's only controller, which has no others to notice damage to its data.
	examineEvery = time.Hour
)

// Schedule is the service "backups". It runs on every controller, provides the [Source], and takes the scheduled
// backups. On the controller that leads etcd it also uploads them.
type Schedule struct {
	Archiver Archiver
	// OnTrial reports whether the node may yet go back to the release that it ran before.
	OnTrial func() bool
	// Offer is given the path of the newest backup at each check, for workers to get copies. It must not wait.
	Offer func(path string)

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

// Service declares the service for the graph.
func (s Schedule) Service() graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Takes scheduled backups of etcd, and uploads them",
		Reason:      reason.BackupsFailing,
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

// A scheduler is one run of the service.
type scheduler struct {
	Schedule
	source *Source
	// uploaded is the name of the last backup that it put into the bucket.
	uploaded string
	examined time.Time
	// hurried says that this check takes a backup, even if there is a recent one.
	hurried bool
}

func (s Schedule) run(ctx context.Context) error {
	member, cache := s.Etcd.Get(ctx), s.MemberCache.Get(ctx)
	client, err := member.Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	source := &Source{
		archiver: s.Archiver,
		dir:      s.EtcdDir.Get(ctx),
		id:       s.Identity.Get(ctx),
		secrets:  s.ControllerSecrets.Get(ctx),
		etcd:     client,
		members:  s.Store.Get(ctx),
		settings: s.Config.Get(ctx),
		hurry:    make(chan struct{}, 1),
		reportDamage: func(damage etcd.Damage) {
			// Without a quorum it could not be rebuilt. If the lock is refused, the next backup finds the damage again.
			rebuild := membership.Outage{Kind: membership.Reboot, Purpose: "a rebuild of its etcd"}
			if hold, err := cache.TakeLock(ctx, rebuild); err == nil {
				hold.ReleaseWhenDown()
				member.Condemn(damage)
			}
		},
	}
	s.Source.Provide(ctx, source)
	work := scheduler{Schedule: s, source: source}
	for work.wait(ctx) {
		attempt, cancel := context.WithTimeout(ctx, backupTimeout)
		err := work.doWhatIsDue(attempt)
		cancel()
		if err == nil {
			graph.Describe(ctx, "")
		} else if ctx.Err() == nil {
			graph.Log(ctx).Warn(err.Error())
			graph.Describe(ctx, "backups are failing: "+err.Error())
		}
	}
	return nil
}

// wait returns at the next check, or reports false once ctx has ended.
func (s *scheduler) wait(ctx context.Context) bool {
	s.hurried = false
	select {
	case <-time.After(min(checkInterval, time.Duration(s.Settings.Get(ctx).Every))):
	case <-s.source.hurry:
		s.hurried = true
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (s *scheduler) doWhatIsDue(ctx context.Context) error {
	settings, v := s.Settings.Get(ctx), s.MemberCache.Get(ctx).View()
	if v.Leader != v.Self { // Uploads are now another controller's to make, and to report on.
		s.source.uploads.Store(nil)
		s.uploaded = ""
	}
	if len(v.Voters()) == 1 && time.Since(s.examined) > examineEvery {
		if err := s.source.Examine(ctx); err != nil { // A backup would fail in the same way.
			return err
		}
		s.examined = time.Now()
	}
	var errs []error
	if !settings.Off {
		errs = append(errs, s.backUp(ctx, settings, v))
	}
	if !s.OnTrial() { // The release that the node may go back to would need its leftovers.
		origin := etcd.OriginOf(s.source.id, s.source.secrets.Secrets, v.List)
		errs = append(errs, s.Archiver.KeepLeftovers(ctx, s.source.dir, *origin))
	}
	return errors.Join(errs...)
}

func (s *scheduler) backUp(ctx context.Context, settings config.Backups, v membership.View) error {
	present, err := s.source.lineage(ctx, v.RecoveryEpoch())
	if err != nil {
		return err
	}
	all, err := backupfile.List(s.Archiver.Dir)
	if err != nil {
		return err
	}
	newest, recent := present.newest(all, headersIn(s.Archiver.Dir), time.Duration(settings.Every), v.Keys.Rotation)
	if !recent || s.hurried {
		newest, err = s.source.takeScheduled(ctx, all, present, settings.Keep)
		if err != nil {
			return err
		}
		s.examined = time.Now()
		graph.Log(ctx).Info("took a backup", "name", newest.Name, "bytes", newest.Size)
	}
	s.Offer(filepath.Join(s.Archiver.Dir, newest.Name))
	if settings.S3 == nil || v.Leader != v.Self || newest.Name == s.uploaded {
		return nil
	}
	b, err := bucket.Open(*settings.S3, ProxyFunc(s.Proxy.Get(ctx)))
	if err != nil {
		s.source.uploadFailed()
		return err
	}
	defer b.Close()
	if err := s.source.upload(ctx, b, newest, present); err != nil {
		return err
	}
	graph.Log(ctx).Info("the bucket has the newest backup", "name", newest.Name)
	s.uploaded = newest.Name
	return nil
}

// A Prelude runs before a scheduled backup is taken. What it returns is told of that backup, before it is uploaded.
type Prelude func(context.Context) (taken func(backupfile.Entry))

// SetPrelude sets the one that there can be. It may be nil.
func (s *Source) SetPrelude(p Prelude) { s.prelude.Store(&p) }

// takeScheduled takes a backup. Only if that is sound does it delete the lineage's oldest ones.
func (s *Source) takeScheduled(
	ctx context.Context, all []backupfile.Entry, present lineage, keep int,
) (backupfile.Entry, error) {
	taken := func(backupfile.Entry) {}
	if p := s.prelude.Load(); p != nil && *p != nil {
		taken = (*p)(ctx)
	}
	f, h, err := s.Take(ctx)
	if err != nil {
		return backupfile.Entry{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return backupfile.Entry{}, err
	}
	if err := atomicfile.Name(f, filepath.Join(s.archiver.Dir, h.Name())); err != nil {
		return backupfile.Entry{}, err
	}
	newest, _ := backupfile.Parse(h.Name(), info.Size())
	taken(newest)
	var errs []error
	for _, old := range present.expired(all, newest, headersIn(s.archiver.Dir), keep, maxScheduled) {
		errs = append(errs, os.RemoveAll(filepath.Join(s.archiver.Dir, old.Name)))
	}
	return newest, errors.Join(errs...)
}

// ProxyFunc returns the proxy through which the bucket is reached, as [bucket.Open] takes it.
func ProxyFunc(p nodeconfig.Proxy) func(*http.Request) (*url.URL, error) {
	settings := httpproxy.Config{HTTPProxy: p.Address(), HTTPSProxy: p.Address(), NoProxy: strings.Join(p.Except, ",")}
	pick := settings.ProxyFunc()
	return func(r *http.Request) (*url.URL, error) { return pick(r.URL) }
}
