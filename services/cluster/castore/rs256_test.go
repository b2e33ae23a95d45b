package castore_test

import (
	"context"
	"crypto/x509"
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/node/identity"
)

// ofTheFirstRelease returns CAs as that release made them.
func ofTheFirstRelease(keys pki.Keyring) pki.Set {
	set := must(pki.Set{}.With(keys, pki.Names()...))
	sealed := set[pki.ServiceAccount]
	sealed.RS256 = pki.RS256{}
	set[pki.ServiceAccount] = sealed
	return set
}

func TestRS256BeginsOnceEveryControllerAcceptsIt(t *testing.T) {
	cluster, keys := etcdtest.New(t), pki.Keyring{pki.NewClusterKey()}
	cluster.Member("a").Start()
	a := cluster.Member("a").Dial()
	added := must(a.MemberAddAsLearner(t.Context(), []string{cluster.PeerURL("b")}))
	cluster.Member("b").Start("a", "b")
	graphtest.Eventually(t, time.Minute, func() error {
		_, err := a.MemberPromote(t.Context(), added.Member.ID)
		return err
	})
	b := cluster.Member("b").Dial()
	must(castore.Ensure(t.Context(), a, keys, ofTheFirstRelease(keys)))
	etcdtest.Check(t, castore.TrustRSA(t.Context(), a, keys))
	for range 2 {
		if since := must(castore.AcceptRSA(t.Context(), a)); !since.IsZero() {
			t.Fatal("it began while b runs the first release")
		}
	}
	since := must(castore.AcceptRSA(t.Context(), b))
	if time.Since(since) > time.Hour {
		t.Fatalf("with both upgraded, it is used since %s", since)
	}
	graphtest.Eventually(t, time.Minute, func() error {
		_, err := a.MemberAddAsLearner(t.Context(), []string{cluster.PeerURL("c")})
		return err
	})
	if later := must(castore.AcceptRSA(t.Context(), a)); !later.Equal(since) {
		t.Errorf("a joining controller has moved it from %s to %s", since, later)
	}
}

func TestALoneControllerSavesTheRSAKeyAndSignsWithIt(t *testing.T) {
	secrets := &identity.ControllerSecrets{}
	secrets.ClusterKey = pki.NewClusterKey()
	old := ofTheFirstRelease(secrets.Keys())
	for name, c := range map[string]struct{ inEtcd, onDisk pki.Set }{
		"new":                         {},
		"upgraded":                    {old, old},
		"restored from an old backup": {old, nil},
	} {
		t.Run(name, func(t *testing.T) {
			member, cache := etcdtest.Alone(t), filepath.Join(t.TempDir(), "pki.json")
			client := member.Dial()
			if c.inEtcd != nil {
				must(castore.Ensure(t.Context(), client, secrets.Keys(), c.inEtcd))
			}
			if c.onDisk != nil {
				etcdtest.Check(t, castore.Cache(cache, c.onDisk))
			}
			since := runUntilRS256(t, cache, secrets, member)
			if isNew := since.Unix() == 0; isNew != (c.inEtcd == nil) {
				t.Errorf("RS256 is used since %s", since)
			}
			// This is what the first release would start from.
			saved := must(castore.Cached(cache, secrets.Keys()))[pki.ServiceAccount]
			key := must(saved.RSAKey())
			isForKey := func(c *x509.Certificate) bool { return key.PublicKey.Equal(c.PublicKey) }
			if !slices.ContainsFunc(saved.Trusted, isForKey) {
				t.Error("the copy on disk does not trust the RSA key")
			}
			if c.inEtcd != nil && !key.Equal(must(must(old.Open(secrets.Keys()))[pki.ServiceAccount].RSAKey())) {
				t.Error("the RSA key is not that of the old CA")
			}
		})
	}
}

// runUntilRS256 runs the service, and returns the first time that it provides.
func runUntilRS256(t *testing.T, cache string, secrets *identity.ControllerSecrets, m *etcdtest.Member) time.Time {
	held, holder := graphtest.Given("secrets", secrets)
	member, consensus := graphtest.Given("etcd", m.Endpoint())
	out, seen := castore.NewOutputs(), make(chan time.Time, 1)
	watcher := graph.Service{Name: "watcher", Watches: graph.Keys(out.RS256Since)}
	watcher.Run = func(ctx context.Context) error {
		for since := range out.RS256Since.Watch(ctx) {
			if !since.IsZero() {
				seen <- since
				break
			}
		}
		return nil
	}
	graphtest.Run(t, holder, consensus, watcher, castore.Service(cache, held, member, out))
	graphtest.Eventually(t, time.Minute, func() error {
		if len(seen) == 0 {
			return errors.New("tokens are not signed with RS256")
		}
		return nil
	})
	return <-seen
}
