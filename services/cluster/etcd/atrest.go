package etcd

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.etcd.io/etcd/server/v3/etcdserver/version"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/storage/bolt"
)

// A stoppedMember is the data of a member that does not run.
//
// Its check follows the steps by which etcd starts, and changes nothing. An error can lead to the data being erased,
// so the check must accept all that etcd recovers from by itself: a torn end of the log, a database that is ahead of
// the log, and a snapshot from the leader that is not installed yet. The test in kubernetes/mirrored notices when
// upstream changes those steps.
type stoppedMember struct {
	Dir string
	// PagesOnly limits the check to the database's pages. An [Order] needs no more than those, and makes a new log.
	PagesOnly bool
}

// examine takes only the content of files for damage. A directory that cannot be listed, or a file that goes away
// meanwhile, says nothing about that. Only an examiner may call it.
func (m stoppedMember) examine() (finding, error) {
	database, log, err := Files(m.Dir)
	if err != nil {
		return finding{}, err
	}
	err = m.check(database, log)
	if errors.Is(err, fs.ErrNotExist) {
		return finding{}, err
	}
	return judge(err)
}

// check returns the first fault that would keep etcd from starting.
func (m stoppedMember) check(database, log string) (err error) {
	var applied uint64
	if database != "" {
		applied, err = m.checkDatabase(database)
		if err != nil {
			return fmt.Errorf("its database: %w", err)
		}
	}
	if log == "" || m.PagesOnly {
		return nil
	}
	snapshotIndex, err := checkLog(log)
	if err != nil {
		return fmt.Errorf("its log: %w", err)
	}
	if applied >= snapshotIndex {
		return nil
	}
	_, err = snap.New(zap.NewNop(), datadir.ToSnapDir(m.Dir)).DBFilePath(snapshotIndex)
	if err != nil {
		return fmt.Errorf("its database ends at entry %d, and its log begins after %d: %w", applied, snapshotIndex, err)
	}
	return nil
}

// checkDatabase returns the index of the last entry of the log that the database has applied.
func (m stoppedMember) checkDatabase(path string) (applied uint64, err error) {
	if err := bolt.Check(path); err != nil {
		return 0, err
	}
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 || m.PagesOnly {
		return 0, err
	}
	if _, err := readRecords(path); err != nil {
		return 0, err
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) error {
		if index := valueOf(tx, schema.Meta, schema.MetaConsistentIndexKeyName); index != nil {
			applied = binary.BigEndian.Uint64(index)
		}
		return checkClusterState(tx)
	})
	return applied, err
}

// valueOf returns nil if the bucket or the key is not there.
func valueOf(tx *bbolt.Tx, bucket backend.Bucket, key []byte) []byte {
	if b := tx.Bucket(bucket.Name()); b != nil {
		return b.Get(key)
	}
	return nil
}

// checkClusterState decodes what etcd keeps about itself. A backup can do without all of it, but a start cannot.
func checkClusterState(tx *bbolt.Tx) error {
	for _, part := range []struct {
		bucket backend.Bucket
		decode func(key, value []byte) error
	}{
		{schema.Members, func(_, value []byte) error { return json.Unmarshal(value, &membership.Member{}) }},
		{schema.Alarm, func(key, _ []byte) error { return proto.Unmarshal(key, &etcdserverpb.AlarmMember{}) }},
		{schema.AuthUsers, func(_, value []byte) error { return proto.Unmarshal(value, &authpb.User{}) }},
		{schema.AuthRoles, func(_, value []byte) error { return proto.Unmarshal(value, &authpb.Role{}) }},
	} {
		bucket := tx.Bucket(part.bucket.Name())
		if bucket == nil {
			continue
		}
		if err := bucket.ForEach(part.decode); err != nil {
			return fmt.Errorf("the bucket %q: %w", part.bucket.Name(), err)
		}
	}
	if downgrade := valueOf(tx, schema.Cluster, schema.ClusterDowngradeKeyName); downgrade != nil {
		return json.Unmarshal(downgrade, &version.DowngradeInfo{})
	}
	return nil
}

// checkLog returns the index of the snapshot from which etcd would read the write-ahead log.
func checkLog(dir string) (snapshotIndex uint64, err error) {
	if err := checkFinishedSegments(dir); err != nil {
		return 0, err
	}
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return 0, err
	}
	if len(snapshots) == 0 {
		return 0, errors.New("it has lost its beginning")
	}
	start := snapshots[len(snapshots)-1]
	log, err := wal.OpenForRead(zap.NewNop(), dir, start)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	_, state, entries, err := log.ReadAll()
	if err != nil && !errors.Is(err, wal.ErrSnapshotNotFound) { // etcd starts in spite of that one
		return 0, err
	}
	if last := start.GetIndex() + uint64(len(entries)); state.GetCommit() > last {
		return 0, fmt.Errorf("it ends at entry %d, and says that %d are committed", last, state.GetCommit())
	}
	return start.GetIndex(), nil
}

// checkFinishedSegments reads all files of the log but the last. Only in the last does etcd repair a record that is
// cut short, while its functions for reading a log pass over one anywhere.
func checkFinishedSegments(dir string) error {
	names, err := fileutil.ReadDir(dir, fileutil.WithExt(".wal"))
	if err != nil {
		return err
	}
	for _, name := range names[:max(len(names)-1, 0)] {
		if err := checkSegment(filepath.Join(dir, name)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func checkSegment(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	decoder := wal.NewDecoder(fileutil.NewFileReader(f))
	for {
		var record walpb.Record
		err := decoder.Decode(&record)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if record.GetType() == wal.CrcType { // it carries on the checksum of the file before
			decoder.UpdateCRC(record.GetCrc())
		}
	}
}
