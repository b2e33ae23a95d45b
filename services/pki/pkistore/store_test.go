package pkistore_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/services/pki/pkistore"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// startEtcd runs a real member, with mutual TLS, and returns a way to dial it.
func startEtcd(t *testing.T) (dial func() *clientv3.Client) {
	t.Helper()
	free := func() string {
		listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
		defer listener.Close()
		return listener.Addr().String()
	}
	dir, authority := t.TempDir(), must(pki.NewAuthority("etcd"))
	leaf := must(authority.Issue(pki.Request{Name: "test", Hosts: []string{"127.0.0.1"}, Client: true}))
	config := consensus.Config{Name: "test", Token: "test", Slowdown: 1, DataDir: filepath.Join(dir, "data"),
		ClientAddress: free(), PeerAddress: "127.0.0.1:0", PeerName: "127.0.0.1:1", HTTPSocket: filepath.Join(dir, "s"), Credential: filepath.Join(dir, "leaf"), Authorities: filepath.Join(dir, "roots")}
	if err := errors.Join(credentials.WriteLeaf(config.Credential, authority, leaf), credentials.WriteBundle(config.Authorities, authority)); err != nil {
		t.Fatal(err)
	}
	starting, started := context.WithCancelCause(t.Context())
	var running sync.WaitGroup
	running.Go(func() { started(consensus.Run(t.Context(), config, func(string) error { started(nil); return nil })) })
	t.Cleanup(running.Wait)
	if <-starting.Done(); !errors.Is(context.Cause(starting), context.Canceled) {
		t.Fatal(context.Cause(starting))
	}
	return func() *clientv3.Client {
		member := consensus.Member{Endpoint: "https://" + config.ClientAddress, TLS: &tls.Config{RootCAs: authority.Pool(), Certificates: []tls.Certificate{leaf.TLS()}}}
		client := must(member.Dial())
		t.Cleanup(func() { client.Close() })
		return client
	}
}

func TestConcurrentInitialisersEndWithOnePKI(t *testing.T) {
	dial, key := startEtcd(t), pki.NewClusterKey()
	founder := must(pki.Set{}.With(key, pki.Node, pki.Etcd))
	clients := make([]*clientv3.Client, 8)
	for i := range clients {
		clients[i] = dial()
	}
	for range 10 {
		must(clients[0].Delete(t.Context(), "/keelson/", clientv3.WithPrefix()))
		results, errs := make([]pki.Set, len(clients)), make([]error, len(clients))
		var all sync.WaitGroup
		for i, client := range clients {
			all.Go(func() { results[i], errs[i] = pkistore.Ensure(t.Context(), client, key, founder) })
		}
		if all.Wait(); errors.Join(errs...) != nil {
			t.Fatal(errors.Join(errs...))
		}
		later := must(pkistore.Ensure(t.Context(), clients[0], key, nil))
		for i, result := range results {
			if !reflect.DeepEqual(result, later) {
				t.Fatalf("initialiser %d has other authorities than etcd", i)
			}
		}
		if len(must(later.Open(key))) != len(pki.Names()) || !reflect.DeepEqual(later[pki.Node], founder[pki.Node]) {
			t.Fatal("etcd should hold every authority, the founder's among them")
		}
	}
}

func TestKeysInEtcdOpenOnlyWithTheClusterKey(t *testing.T) {
	client, key := startEtcd(t)(), pki.NewClusterKey()
	stored := must(pkistore.Ensure(t.Context(), client, key, nil))
	for name, authority := range must(stored.Open(key)) {
		if bytes.Contains(stored[name].Key, must(authority.Key.Bytes())) {
			t.Errorf("the key of %s is stored in the clear", name)
		}
	}
	if _, err := stored.Open(pki.NewClusterKey()); err == nil || !strings.Contains(err.Error(), "sealed by the cluster key "+key.ID()) {
		t.Errorf("another cluster's key: %v", err)
	}
	if _, err := (pki.Set{pki.Kubernetes: stored[pki.Etcd]}).Open(key); err == nil {
		t.Error("one authority passed for another")
	}
}

func TestANewerAuthorityIsRefusedAndKept(t *testing.T) {
	const key, newer = "/keelson/pki/kubernetes", `{"format":"keelson-authority","version":2,"content":{}}`
	client := startEtcd(t)()
	must(client.Put(t.Context(), key, newer))
	if _, err := pkistore.Ensure(t.Context(), client, pki.NewClusterKey(), nil); !errors.Is(err, durable.ErrNewer) {
		t.Errorf("got %v", err)
	}
	if got := must(client.Get(t.Context(), key)).Kvs[0].Value; string(got) != newer {
		t.Errorf("it was replaced by %s", got)
	}
}
