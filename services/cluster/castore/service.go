package castore

import (
	"context"
	"errors"
	"io/fs"
	"reflect"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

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
	// upgradePause is how often a controller looks whether the others have been upgraded too, until they have.
	upgradePause = 10 * time.Second
)

// Service declares the service "pki", which provides the CAs. If there is a copy at cachePath it provides that at once,
// so a controller can start before etcd has a quorum.
func Service(
	cachePath string,
	secrets *graph.Value[*identity.ControllerSecrets],
	member *graph.Value[etcd.Member],
	out Outputs,
) graph.Service {
	return graph.Service{
		Name:        "pki",
		Description: "Loads the cluster's CAs",
		Reason:      reason.CAsUnavailable,
		Needs:       graph.Keys(secrets),
		Watches:     graph.Keys(member),
		Provides:    graph.Keys(out.PKI, out.RS256Since),
		Run:         loader{cachePath: cachePath, secrets: secrets, member: member, out: out}.run,
	}
}

type loader struct {
	cachePath string
	secrets   *graph.Value[*identity.ControllerSecrets]
	member    *graph.Value[etcd.Member]
	out       Outputs
}

func (l loader) run(ctx context.Context) error {
	secrets := l.secrets.Get(ctx)
	known := secrets.CAs
	cached, opened, err := loadCache(l.cachePath, secrets.Keys())
	switch {
	case err == nil:
		known = cached
		l.provide(ctx, cached, opened)
	case errors.Is(err, atomicfile.ErrNewer):
		return err
	case !errors.Is(err, fs.ErrNotExist):
		graph.Log(ctx).Warn("ignoring the copy on disk: " + err.Error())
	}
	stored, err := withEtcd(ctx, l.member, func(ctx context.Context, client *clientv3.Client) (pki.Set, error) {
		return fetch(ctx, client, secrets.Keys(), known)
	})
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(stored, cached) {
		if err := l.adopt(ctx, stored, secrets.Keys()); err != nil {
			return err
		}
	}
	if stored[pki.ServiceAccount].RS256.Since.IsZero() {
		return l.followRS256(ctx)
	}
	return nil
}

func fetch(ctx context.Context, kv clientv3.KV, keys pki.Keyring, known pki.Set) (pki.Set, error) {
	call, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	stored, err := Ensure(call, kv, keys, known)
	if err != nil {
		return nil, err
	}
	// Trying again would not help with keys that do not open. The caller reports that.
	if _, err := stored.Open(keys); err != nil {
		return stored, nil
	}
	if err := TrustRSA(ctx, kv, keys); err != nil {
		return nil, err
	}
	call, cancel = context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	return Read(call, kv)
}

// adopt saves the CAs, and provides them.
func (l loader) adopt(ctx context.Context, stored pki.Set, keys pki.Keyring) error {
	opened, err := stored.Open(keys)
	if err != nil {
		return err
	}
	if err := Cache(l.cachePath, stored); err != nil {
		return err
	}
	l.provide(ctx, stored, opened)
	return nil
}

func (l loader) provide(ctx context.Context, stored pki.Set, opened pki.PKI) {
	l.out.RS256Since.Provide(ctx, stored[pki.ServiceAccount].RS256.Since)
	l.out.PKI.Provide(ctx, opened)
}

// followRS256 returns once the cluster signs tokens with RS256. The RSA key must be in the copy on disk.
func (l loader) followRS256(ctx context.Context) error {
	for range retry.Poll(ctx, upgradePause) {
		since, err := withEtcd(ctx, l.member, AcceptRSA)
		if err != nil {
			return err
		}
		if !since.IsZero() {
			graph.Describe(ctx, "")
			l.out.RS256Since.Provide(ctx, since)
			return nil
		}
		graph.Describe(ctx, "tokens are signed with ES256 until every controller is upgraded")
	}
	return nil
}

// withEtcd keeps trying while etcd fails, because a failure of the service would withdraw the CAs from the copy on
// disk. try must bound its own calls.
func withEtcd[T any](
	ctx context.Context, value *graph.Value[etcd.Member], try func(context.Context, *clientv3.Client) (T, error),
) (T, error) {
	var none T
	for range retry.Poll(ctx, fetchRetryPause) {
		member, err := value.Wait(ctx)
		if err != nil {
			return none, err
		}
		client, err := member.Dial()
		if err != nil {
			return none, err
		}
		result, err := try(ctx, client)
		client.Close()
		if err == nil || errors.Is(err, atomicfile.ErrNewer) {
			return result, err
		}
		graph.Log(ctx).Warn(err.Error())
	}
	return none, ctx.Err()
}
