package etcd

import (
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/protobuf/proto"
)

// replay applies to a database the writes in a log that it lacks: after a power cut, those of the last second.
//
// That includes writes that the member did not know to be committed, since another may have acknowledged them.
// etcd itself would drop those, and does not start at all on the data of a member that was removed.
func replay(database, log string, abort func(error)) error {
	quiet := zap.NewNop().WithOptions(zap.WithFatalHook(onFatal(abort)))
	be := backend.NewDefaultBackend(quiet, database)
	defer be.Close()
	applied, _ := schema.ReadConsistentIndex(be.ReadTx())
	writes, err := writesAfter(log, applied)
	if err != nil || len(writes) == 0 {
		return err
	}
	cluster := membership.NewCluster(quiet)
	leases := lease.NewLessor(quiet, be, cluster, lease.LessorConfig{})
	defer leases.Stop()
	keys := mvcc.NewStore(quiet, be, leases, mvcc.StoreConfig{})
	defer keys.Close()
	alarms, err := v3alarm.NewAlarmStore(quiet, schema.NewAlarmBackend(quiet, be))
	if err != nil {
		return err
	}
	applier := apply.NewUberApplier(apply.ApplierOptions{
		Logger:               quiet,
		Backend:              be,
		KV:                   keys,
		Lessor:               leases,
		AlarmStore:           alarms,
		AuthStore:            auth.NewAuthStore(quiet, schema.NewAuthBackend(quiet, be), nil, 0),
		Cluster:              cluster,
		RaftStatus:           noRaft{},
		QuotaBackendBytesCfg: -1, // none
		WarningApplyDuration: time.Hour,
	})
	for _, write := range writes {
		// A write that fails here failed in the same way for its client.
		applier.Apply(&apply.InternalRaftRequestWrapper{InternalRaftRequest: write}, membership.ApplyBoth)
	}
	return nil
}

// onFatal is told when etcd's code gives up. Left alone, zap would exit with a status that says nothing of the data.
type onFatal func(error)

func (abort onFatal) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	for _, field := range fields {
		if cause, ok := field.Interface.(error); ok { // it may be a full disk
			abort(fmt.Errorf("%s: %w", entry.Message, cause))
		}
	}
	abort(errors.New(entry.Message))
}

// writesAfter returns the requests in a log that change keys, leases or alarms.
func writesAfter(log string, applied uint64) (writes []*etcdserverpb.InternalRaftRequest, err error) {
	starts, err := wal.ValidSnapshotEntries(zap.NewNop(), log)
	if err != nil {
		return nil, err
	}
	var start *walpb.Snapshot
	for _, s := range starts {
		if s.GetIndex() <= applied {
			start = s
		}
	}
	if start == nil {
		return nil, errors.New("it begins after the database ends")
	}
	w, err := wal.OpenForRead(zap.NewNop(), log, start)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	_, _, entries, err := w.ReadAll()
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if entry.GetIndex() <= applied || entry.GetType() != raftpb.EntryNormal {
			continue
		}
		r := &etcdserverpb.InternalRaftRequest{}
		if err := proto.Unmarshal(entry.GetData(), r); err != nil {
			return nil, fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
		}
		changesKeys := r.Put != nil || r.DeleteRange != nil || r.Txn != nil
		if changesKeys || r.LeaseGrant != nil || r.LeaseRevoke != nil || r.Alarm != nil {
			writes = append(writes, r)
		}
	}
	return writes, nil
}

// noRaft fills in the headers of replies that nobody reads.
type noRaft struct{}

func (noRaft) MemberID() types.ID     { return 0 }
func (noRaft) Leader() types.ID       { return 0 }
func (noRaft) CommittedIndex() uint64 { return 0 }
func (noRaft) AppliedIndex() uint64   { return 0 }
func (noRaft) Term() uint64           { return 0 }
