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
	first := must(pki.Set{}.With(key, pki.Node, pki.Etcd))
	clients := make([]*clientv3.Client, 8)
	for i := range clients {
		clients[i] = dial()
	}
	for range 10 {
		must(clients[0].Delete(t.Context(), "/keelson/", clientv3.WithPrefix()))
		results, errs := make([]pki.Set, len(clients)), make([]error, len(clients))
		var all sync.WaitGroup
		for i, client := range clients {
			all.Go(func() { results[i], errs[i] = castore.Ensure(t.Context(), client, key, first) })
		}
		all.Wait()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
		later := must(castore.Ensure(t.Context(), clients[0], key, nil))
		for i, result := range results {
			if !reflect.DeepEqual(result, later) {
				t.Fatalf("initialiser %d has other CAs than etcd", i)
			}
		}
		if len(must(later.Open(key))) != len(pki.Names()) || !reflect.DeepEqual(later[pki.Node], first[pki.Node]) {
			t.Fatal("etcd should hold every CA, the first node's among them")
		}
	}
}

func TestKeysInEtcdOpenOnlyWithTheClusterKey(t *testing.T) {
	client, key := etcdtest.Alone(t).Dial(), pki.Keyring{pki.NewClusterKey()}
	stored := must(castore.Ensure(t.Context(), client, key, nil))
	for name, ca := range must(stored.Open(key)) {
		if bytes.Contains(stored[name].Key, must(ca.Key.Bytes())) {
			t.Errorf("the key of %s is stored in the clear", name)
		}
	}
	_, err := stored.Open(pki.Keyring{pki.NewClusterKey()})
	if err == nil || !strings.Contains(err.Error(), "sealed by the cluster key "+key[0].ID()) {
		t.Errorf("another cluster's key: %v", err)
	}
	if _, err := (pki.Set{pki.Kubernetes: stored[pki.Etcd]}).Open(key); err == nil {
		t.Error("one CA passed for another")
	}
}

func TestANewerCAIsRefusedAndKept(t *testing.T) {
	const key, newer = "/keelson/pki/kubernetes", `{"format":"keelson-authority","version":2,"content":{}}`
	client := etcdtest.Alone(t).Dial()
	must(client.Put(t.Context(), key, newer))
	_, err := castore.Ensure(t.Context(), client, pki.Keyring{pki.NewClusterKey()}, nil)
	if !errors.Is(err, atomicfile.ErrNewer) {
		t.Errorf("got %v", err)
	}
	if got := must(client.Get(t.Context(), key)).Kvs[0].Value; string(got) != newer {
		t.Errorf("it was replaced by %s", got)
	}
}
