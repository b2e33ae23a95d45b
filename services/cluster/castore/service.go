package castore

import (
	"context"
	"errors"
	"io/fs"
	"reflect"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/node/identity"
)

const (
	fetchTimeout    = 30 * time.Second
	fetchRetryPause = time.Second
)

// Service declares the service "pki", which provides the CAs. If there is a copy at cachePath it provides that at once,
// so a controller can start before etcd has a quorum.
func Service(
	cachePath string,
	secrets *graph.Value[*identity.ControllerSecrets],
	member *graph.Value[etcd.Member],
	out *graph.Value[pki.PKI],
) graph.Service {
	return graph.Service{
		Name:        "pki",
		Description: "Loads the cluster's CAs",
		Reason:      reason.CAsUnavailable,
		Needs:       graph.Keys(secrets),
		Watches:     graph.Keys(member),
		Provides:    graph.Keys(out),
		Run:         loader{cachePath: cachePath, secrets: secrets, member: member, out: out}.run,
	}
}

type loader struct {
	cachePath string
	secrets   *graph.Value[*identity.ControllerSecrets]
	member    *graph.Value[etcd.Member]
	out       *graph.Value[pki.PKI]
}

func (l loader) run(ctx context.Context) error {
	secrets := l.secrets.Get(ctx)
	known := secrets.CAs
	cached, opened, err := loadCache(l.cachePath, secrets.Keys())
	switch {
	case err == nil:
		known = cached
		l.out.Provide(ctx, opened)
	case errors.Is(err, atomicfile.ErrNewer):
		return err
	case !errors.Is(err, fs.ErrNotExist):
		graph.Log(ctx).Warn("ignoring the copy on disk: " + err.Error())
	}
	stored, err := l.fetch(ctx, secrets.Keys(), known)
	if err != nil {
		return err
	}
	if reflect.DeepEqual(stored, cached) {
		return nil
	}
	opened, err = stored.Open(secrets.Keys())
	if err != nil {
		return err
	}
	if err := Cache(l.cachePath, stored); err != nil {
		return err
	}
	l.out.Provide(ctx, opened)
	return nil
}

// fetch keeps trying while etcd fails, because a failure of the service would withdraw the CAs from the copy on disk.
func (l loader) fetch(ctx context.Context, keys pki.Keyring, known pki.Set) (pki.Set, error) {
	for range retry.Poll(ctx, fetchRetryPause) {
		member, err := l.member.Wait(ctx)
		if err != nil {
			return nil, err
		}
		client, err := member.Dial()
		if err != nil {
			return nil, err
		}
		attempt, cancel := context.WithTimeout(ctx, fetchTimeout)
		stored, err := Ensure(attempt, client, keys, known)
		cancel()
		client.Close()
		if err == nil || errors.Is(err, atomicfile.ErrNewer) {
			return stored, err
		}
		graph.Log(ctx).Warn(err.Error())
	}
	return nil, ctx.Err()
}
