package castore_test

import (
	"bytes"
	"errors"
	"reflect"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestConcurrentInitialisersEndWithOnePKI(t *testing.T) {
	dial, key := etcdtest.Alone(t).Dial, pki.Keyring{pki.NewClusterKey()}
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
			all.Go(func() { results[i], errs[i] = castore.Ensure(t.Context(), client, key, founder) })
		}
		if all.Wait(); errors.Join(errs...) != nil {
			t.Fatal(errors.Join(errs...))
		}
		later := must(castore.Ensure(t.Context(), clients[0], key, nil))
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
	client, key := etcdtest.Alone(t).Dial(), pki.Keyring{pki.NewClusterKey()}
	stored := must(castore.Ensure(t.Context(), client, key, nil))
	for name, authority := range must(stored.Open(key)) {
		if bytes.Contains(stored[name].Key, must(authority.Key.Bytes())) {
			t.Errorf("the key of %s is stored in the clear", name)
		}
	}
	if _, err := stored.Open(
		pki.Keyring{pki.NewClusterKey()},
	); err == nil ||
		!strings.Contains(err.Error(), "sealed by the cluster key "+key[0].ID()) {
		t.Errorf("another cluster's key: %v", err)
	}
	if _, err := (pki.Set{pki.Kubernetes: stored[pki.Etcd]}).Open(key); err == nil {
		t.Error("one authority passed for another")
	}
}

func TestANewerAuthorityIsRefusedAndKept(t *testing.T) {
	const key, newer = "/keelson/pki/kubernetes", `{"format":"keelson-authority","version":2,"content":{}}`
	client := etcdtest.Alone(t).Dial()
	must(client.Put(t.Context(), key, newer))
	if _, err := castore.Ensure(
		t.Context(),
		client,
		pki.Keyring{pki.NewClusterKey()},
		nil,
	); !errors.Is(
		err,
		atomicfile.ErrNewer,
	) {
		t.Errorf("got %v", err)
	}
	if got := must(client.Get(t.Context(), key)).Kvs[0].Value; string(got) != newer {
		t.Errorf("it was replaced by %s", got)
	}
}
