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
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/release"
	"github.com/keelson-os/keelson/services/backup/archive"
	"github.com/keelson-os/keelson/services/backup/bucket"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/rollout"
	"github.com/keelson-os/keelson/services/settings"
)

// Name is the service's. Its detail is a warning: a failed backup is no reason to take a node for unhealthy.
const Name = "backups"

const (
	// settle is the wait after a start, and between two looks at whether one is due.
	settle = 2 * time.Minute
	// patience is for one backup and its upload.
	patience = 2 * time.Hour
	// maxKept is the room that backups may take on the state partition. The newest is kept in any case.
	maxKept = 2 << 30
)

// Schedule is the service.
type Schedule struct {
	Release release.Release

	Identity *graph.Value[*identity.Identity]
	Seat     *graph.Value[*identity.Seat]
	Book     *graph.Value[*membership.Book]
	Etcd     *graph.Value[consensus.Member]
	Store    *graph.Value[*membership.Store]
	Config   *graph.Value[*rollout.Store]
	Settings *graph.Value[config.Backups]
	Proxy    *graph.Value[settings.Proxy]

	Source *graph.Value[*Source]
}

// Service returns the service.
func (s Schedule) Service() graph.Service {
	return graph.Service{Name: Name, Needs: graph.Keys(s.Identity, s.Seat, s.Book, s.Etcd, s.Store, s.Config, s.Settings, s.Proxy), Provides: graph.Keys(s.Source), Run: s.run}
}

func (s Schedule) run(ctx context.Context) error {
	client, err := s.Etcd.Get(ctx).Dial()
	if err != nil {
		return err
	}
	defer client.Close()
	source := &Source{dir: layout.Backups, release: s.Release, id: s.Identity.Get(ctx), seat: s.Seat.Get(ctx), etcd: client, members: s.Store.Get(ctx), settings: s.Config.Get(ctx)}
	s.Source.Provide(ctx, source)
	plan, uploaded := s.Settings.Get(ctx), ""
	for graph.Sleep(ctx, min(settle, time.Duration(plan.Every))) {
		if plan.Off {
			continue
		}
		attempt, cancel := context.WithTimeout(ctx, patience)
		v := s.Book.Get(ctx).View()
		newest, err := source.keepCurrent(attempt, plan, v)
		if err == nil && plan.S3 != nil && v.Leader == v.Self && newest.Name != uploaded {
			if err = s.upload(attempt, plan, newest); err == nil {
				uploaded = newest.Name
			}
		}
		if cancel(); err == nil {
			graph.Describe(ctx, "")
		} else if ctx.Err() == nil {
			graph.Log(ctx).Warn(err.Error())
			graph.Describe(ctx, "backups are failing: "+err.Error())
		}
	}
	return nil
}

// keepCurrent returns the newest backup, and first takes one if that is due.
func (s *Source) keepCurrent(ctx context.Context, plan config.Backups, v membership.View) (archive.Entry, error) {
	all, err := archive.List(s.dir)
	if err != nil {
		return archive.Entry{}, err
	}
	// One from the future was taken by a wrong clock.
	past := slices.DeleteFunc(slices.Clone(all), func(e archive.Entry) bool { return e.Time.After(time.Now()) })
	if last := len(past) - 1; last >= 0 && time.Since(past[last].Time) < time.Duration(plan.Every) && s.fits(past[last], v) {
		return past[last], nil
	}
	f, h, err := s.Take(ctx)
	if err != nil {
		return archive.Entry{}, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err := errors.Join(err, durable.Name(f, filepath.Join(s.dir, h.Name()))); err != nil {
		return archive.Entry{}, err
	}
	graph.Log(ctx).Info("took a backup", "name", h.Name(), "bytes", info.Size())
	newest, _ := archive.Parse(h.Name(), info.Size())
	for _, old := range surplus(append(all, newest), plan.Keep, maxKept) {
		err = errors.Join(err, os.Remove(filepath.Join(s.dir, old.Name)))
	}
	return newest, err
}

// fits is false for a backup from before a rotation or a restore. Workers would not know the cluster that it brings back.
func (s *Source) fits(e archive.Entry, v membership.View) bool {
	f, err := os.Open(filepath.Join(s.dir, e.Name))
	if err != nil {
		return false
	}
	defer f.Close()
	r, err := archive.NewReader(f)
	return err == nil && r.Revision >= v.Era() && (r.Step == v.Keys.Rotation.Step || v.Keys.Rotation.Stage != "")
}

// surplus returns the first ones of a list, beyond a count or a size. It never has the last.
func surplus(all []archive.Entry, count int, room int64) []archive.Entry {
	for i, e := range slices.Backward(all) {
		if room -= e.Size; i < len(all)-1 && (len(all)-i > count || room < 0) {
			return all[:i+1]
		}
	}
	return nil
}

// upload deletes only this cluster's backups, and only once the new one is there.
func (s Schedule) upload(ctx context.Context, plan config.Backups, e archive.Entry) error {
	b, err := bucket.Open(*plan.S3, through(s.Proxy.Get(ctx)))
	if err != nil {
		return err
	}
	all, err := b.List(ctx)
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(other archive.Entry) bool { return other.ID != e.ID })
	if !slices.Contains(all, e) {
		f, err := os.Open(filepath.Join(layout.Backups, e.Name))
		if err != nil {
			return err
		}
		defer f.Close()
		if err := b.Put(ctx, e, f); err != nil {
			return err
		}
		graph.Log(ctx).Info("uploaded a backup", "name", e.Name)
	}
	for _, old := range surplus(append(slices.DeleteFunc(all, func(other archive.Entry) bool { return other.Name == e.Name }), e), plan.Keep, math.MaxInt64) {
		err = errors.Join(err, b.Remove(ctx, old.Name))
	}
	return err
}

func through(p settings.Proxy) func(*http.Request) (*url.URL, error) {
	pick := (&httpproxy.Config{HTTPProxy: p.Address(), HTTPSProxy: p.Address(), NoProxy: strings.Join(p.Except, ",")}).ProxyFunc()
	return func(r *http.Request) (*url.URL, error) { return pick(r.URL) }
}
