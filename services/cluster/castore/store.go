// Package castore keeps the cluster's CAs in etcd, under /keelson/pki/, and a copy of them on each controller's disk.
// Their private keys are sealed with the cluster key in both places. Package pki describes the formats.
package castore

import (
	"context"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
)

const prefix = "/keelson/pki/"

var (
	caFormat    = atomicfile.Format[pki.Sealed]{Name: "keelson-authority", Version: 1}
	cacheFormat = atomicfile.Format[pki.Set]{Name: "keelson-pki", Version: 1}
)

// Ensure returns the cluster's CAs. Any that etcd lacks is taken from known, or else made, and stored. That is one
// transaction, so callers that race all get the same answer.
func Ensure(ctx context.Context, kv clientv3.KV, keys pki.Keyring, known pki.Set) (pki.Set, error) {
	proposed, err := known.With(keys, pki.Names()...)
	if err != nil {
		return nil, err
	}
	var ops []clientv3.Op
	for _, name := range pki.Names() {
		put, err := putCA(name, proposed[name])
		if err != nil {
			return nil, err
		}
		absent := clientv3.Compare(clientv3.CreateRevision(prefix+string(name)), "=", 0)
		ops = append(ops, clientv3.OpTxn([]clientv3.Cmp{absent}, []clientv3.Op{put}, nil))
	}
	ops = append(ops, clientv3.OpGet(prefix, clientv3.WithPrefix()))
	reply, err := kv.Txn(ctx).Then(ops...).Commit()
	if err != nil {
		return nil, fmt.Errorf("commit the PKI to etcd: %w", err)
	}
	return decode(reply.Responses[len(ops)-1].GetResponseRange().Kvs)
}

// Read returns the CAs that etcd holds.
func Read(ctx context.Context, kv clientv3.KV) (pki.Set, error) {
	reply, err := kv.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("read the PKI from etcd: %w", err)
	}
	return decode(reply.Kvs)
}

// Writes returns the operations that replace the CAs in etcd.
func Writes(set pki.Set) ([]clientv3.Op, error) {
	var ops []clientv3.Op
	for name, sealed := range set {
		put, err := putCA(name, sealed)
		if err != nil {
			return nil, err
		}
		ops = append(ops, put)
	}
	return ops, nil
}

func putCA(name pki.Name, sealed pki.Sealed) (clientv3.Op, error) {
	value, err := caFormat.Encode(sealed)
	if err != nil {
		return clientv3.Op{}, err
	}
	return clientv3.OpPut(prefix+string(name), string(value)), nil
}

func decode(entries []*mvccpb.KeyValue) (pki.Set, error) {
	stored := pki.Set{}
	for _, entry := range entries {
		sealed, err := caFormat.Decode(entry.Value)
		if err != nil {
			return nil, fmt.Errorf("%s in etcd: %w", entry.Key, err)
		}
		stored[pki.Name(entry.Key[len(prefix):])] = sealed
	}
	return stored, nil
}

// Cached opens the copy on disk.
func Cached(path string, keys pki.Keyring) (pki.PKI, error) {
	_, opened, err := loadCache(path, keys)
	return opened, err
}

// Cache replaces the copy on disk.
func Cache(path string, set pki.Set) error { return cacheFormat.Save(path, set) }

func loadCache(path string, keys pki.Keyring) (pki.Set, pki.PKI, error) {
	sealed, err := cacheFormat.Load(path)
	if err != nil {
		return nil, nil, err
	}
	opened, err := sealed.Open(keys)
	if err != nil {
		return nil, nil, err
	}
	return sealed, opened, nil
}
