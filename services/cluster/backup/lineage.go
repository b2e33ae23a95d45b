package backup

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/storage/backupfile"
)

const (
	idKey    = "/keelson/id"
	epochKey = "/keelson/epoch"
)

var (
	idFormat    = atomicfile.Format[string]{Name: "keelson-id", Version: 1}
	epochFormat = atomicfile.Format[string]{Name: "keelson-epoch", Version: 1}
)

// A lineage is one life of a cluster, from its bootstrap, a restore or a recovery until the next.
type lineage struct {
	// id is the cluster's, and outlasts restores.
	id string
	// name is the [backupfile.Header.Epoch] of its backups. It is random, because two restores of one backup can get
	// the same recovery epoch.
	name          string
	recoveryEpoch int64
}

// lineage returns the cluster's present lineage, and names it if it is new.
func (s *Source) lineage(ctx context.Context, recoveryEpoch int64) (lineage, error) {
	id, err := s.ensure(ctx, idKey, idFormat, 0, backupfile.NewID())
	if err != nil {
		return lineage{}, err
	}
	name, err := s.ensure(ctx, epochKey, epochFormat, recoveryEpoch, backupfile.NewEpoch())
	if err != nil && !errors.Is(err, rpctypes.ErrNoSpace) { // A full etcd is still backed up, under no name.
		return lineage{}, err
	}
	return lineage{id: id, name: name, recoveryEpoch: recoveryEpoch}, nil
}

// ensure returns the value of a key. If the key is missing, or was written before the revision since, it first sets the
// key to fresh. It reads before it writes, because a full etcd refuses even a write that would not happen.
func (s *Source) ensure(
	ctx context.Context, key string, format atomicfile.Format[string], since int64, fresh string,
) (string, error) {
	value, err := format.Encode(fresh)
	if err != nil {
		return "", err
	}
	for {
		reply, err := s.etcd.Get(ctx, key)
		if err != nil {
			return "", err
		}
		var written int64
		if len(reply.Kvs) > 0 {
			written = reply.Kvs[0].ModRevision
			if written >= since {
				return format.Decode(reply.Kvs[0].Value)
			}
		}
		unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", written)
		if _, err := s.etcd.Txn(ctx).If(unchanged).Then(clientv3.OpPut(key, string(value))).Commit(); err != nil {
			return "", err
		}
	}
}
