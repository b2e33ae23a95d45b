// Package castore commits the PKI to etcd and provides it to the node. The
// formats are described in package pki.
package castore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/node/identity"
)

const prefix = "/keelson/pki/"

var (
	authorityFormat = atomicfile.Format[pki.Sealed]{Name: "keelson-authority", Version: 1}
	cacheFormat     = atomicfile.Format[pki.Set]{Name: "keelson-pki", Version: 1}
)

// Ensure returns the cluster's authorities. Those that etcd lacks are taken
// from known, or else made. It is one transaction, so callers that race all
// get the same answer.
func Ensure(ctx context.Context, kv clientv3.KV, key pki.Keyring, known pki.Set) (pki.Set, error) {
	proposed, err := known.With(key, pki.Names()...)
	if err != nil {
		return nil, err
	}
	var ops []clientv3.Op
	for _, name := range pki.Names() {
		value, err := authorityFormat.Encode(proposed[name])
		if err != nil {
			return nil, err
		}
		absent := clientv3.Compare(clientv3.CreateRevision(prefix+string(name)), "=", 0)
		ops = append(
			ops,
			clientv3.OpTxn(
				[]clientv3.Cmp{absent},
				[]clientv3.Op{clientv3.OpPut(prefix+string(name), string(value))},
				nil,
			),
		)
	}
	reply, err := kv.Txn(ctx).Then(append(ops, clientv3.OpGet(prefix, clientv3.WithPrefix()))...).Commit()
	if err != nil {
		return nil, fmt.Errorf("commit the PKI to etcd: %w", err)
	}
	return decode(reply.Responses[len(ops)].GetResponseRange().Kvs)
}

func decode(entries []*mvccpb.KeyValue) (stored pki.Set, err error) {
	stored = pki.Set{}
	for _, entry := range entries {
		if stored[pki.Name(entry.Key[len(prefix):])], err = authorityFormat.Decode(entry.Value); err != nil {
			return nil, fmt.Errorf("%s in etcd: %w", entry.Key, err)
		}
	}
	return stored, nil
}

// Read returns the authorities that etcd holds.
func Read(ctx context.Context, kv clientv3.KV) (pki.Set, error) {
	reply, err := kv.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("read the PKI from etcd: %w", err)
	}
	return decode(reply.Kvs)
}

// Writes returns the operations that replace them.
func Writes(set pki.Set) (ops []clientv3.Op, err error) {
	for name, sealed := range set {
		value, err := authorityFormat.Encode(sealed)
		if err != nil {
			return nil, err
		}
		ops = append(ops, clientv3.OpPut(prefix+string(name), string(value)))
	}
	return ops, nil
}

// Cached opens the copy on disk.
func Cached(path string, keys pki.Keyring) (pki.PKI, error) {
	_, opened, err := load(path, keys)
	return opened, err
}

// Cache replaces the copy on disk.
func Cache(path string, set pki.Set) error { return cacheFormat.Save(path, set) }

// Service is the service "pki". With a copy in the file cache it does not wait for etcd.
func Service(
	cache string,
	seat *graph.Value[*identity.ControllerSecrets],
	etcd *graph.Value[etcd.Member],
	out *graph.Value[pki.PKI],
) graph.Service {
	return graph.Service{
		Name:     "pki",
		Needs:    graph.Keys(seat),
		Watches:  graph.Keys(etcd),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			held := seat.Get(ctx)
			known := held.CAs
			cached, opened, err := load(cache, held.Keys())
			switch {
			case err == nil:
				known = cached
				out.Provide(ctx, opened)
			case errors.Is(err, atomicfile.ErrNewer):
				return err
			case !errors.Is(err, fs.ErrNotExist):
				graph.Log(ctx).Warn("ignoring the copy on disk: " + err.Error())
			}
			stored, err := fetch(ctx, etcd, held.Keys(), known)
			if err != nil || reflect.DeepEqual(stored, cached) {
				return err
			}
			if opened, err = stored.Open(held.Keys()); err != nil {
				return err
			}
			if err := cacheFormat.Save(cache, stored); err != nil {
				return err
			}
			out.Provide(ctx, opened)
			return nil
		},
	}
}

func load(cache string, key pki.Keyring) (pki.Set, pki.PKI, error) {
	cached, err := cacheFormat.Load(cache)
	if err != nil {
		return nil, nil, err
	}
	opened, err := cached.Open(key)
	if err != nil {
		return nil, nil, err
	}
	return cached, opened, nil
}

// fetch outlasts etcd's troubles, since failing would withdraw the cached PKI.
func fetch(ctx context.Context, etcd *graph.Value[etcd.Member], key pki.Keyring, known pki.Set) (pki.Set, error) {
	for {
		member, err := etcd.Wait(ctx)
		if err != nil {
			return nil, err
		}
		client, err := member.Dial()
		if err != nil {
			return nil, err
		}
		attempt, cancel := context.WithTimeout(ctx, 30*time.Second)
		stored, err := Ensure(attempt, client, key, known)
		cancel()
		client.Close()
		if err == nil || errors.Is(err, atomicfile.ErrNewer) {
			return stored, err
		}
		graph.Log(ctx).Warn(err.Error())
		if !graph.Sleep(ctx, time.Second) {
			return nil, ctx.Err()
		}
	}
}
