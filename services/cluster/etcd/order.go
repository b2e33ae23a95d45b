package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	etcdmembers "go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// An Order makes a member the only one of a new etcd cluster, whose revisions up to RecoveryEpoch are compacted.
// It is a file, so that a restore or a recovery goes on after a power cut.
type Order struct {
	RecoveryEpoch int64 `json:"era"`
	// Snapshot is the file with its data. With none, it keeps its own.
	Snapshot string `json:"snapshot,omitempty"`
	// Replaces is the origin of the data that it has now, until that has been saved as a backup.
	Replaces *Origin `json:"replaces,omitempty"`
}

// OrderFormat is the format of an order's file.
var OrderFormat = atomicfile.Format[Order]{Name: "keelson-era", Version: 1}

// token gives the etcd of each recovery epoch an ID of its own, so that it does not listen to members of another.
func token(epoch int64) string { return fmt.Sprint("era-", epoch) }

// FirstEtcdID returns the ID that etcd gives the first member of a recovery epoch.
func FirstEtcdID(name string, epoch int64) string {
	peerURLs := []url.URL{{Scheme: "https", Host: peerName(name)}}
	return etcdmembers.NewMember(name, peerURLs, token(epoch), nil).ID.String()
}

// saveReplaced keeps the data that an order is to replace, and then notes in the order that this is done.
func saveReplaced(ctx context.Context, orderFile, dir string, keep Keep) error {
	order, err := OrderFormat.Load(orderFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || order.Replaces == nil {
		return err
	}
	why := "recovery"
	if order.Snapshot != "" {
		why = "restore"
	}
	if err := keep(ctx, dir, *order.Replaces, why); err != nil {
		return err
	}
	order.Replaces = nil
	return OrderFormat.Save(orderFile, order)
}

// obey carries out the order, if there is one. The new data takes the place of the old in one step, and
// each step can be done again, since etcd does not start until the order is gone.
func (c Config) obey() error {
	order, err := OrderFormat.Load(c.Order)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if order.Replaces != nil {
		return errors.New("the data that is to be replaced has not been saved")
	}
	source := cmp.Or(order.Snapshot, datadir.ToBackendFileName(c.DataDir))
	next := filepath.Join(c.DataDir, "next")
	if err := c.replaceData(order, source, next); err != nil {
		return fmt.Errorf("start a new etcd cluster from %s: %w", source, err)
	}
	for _, path := range []string{next, filepath.Join(c.DataDir, layout.EtcdDamaged)} {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	if err := os.Remove(c.Order); err != nil {
		return err
	}
	// Were the order to come back after a power cut, it would need its snapshot.
	if err := atomicfile.SyncDir(filepath.Dir(c.Order)); err != nil {
		return err
	}
	return os.RemoveAll(order.Snapshot)
}

// replaceData leaves the old data in the directory next.
func (c Config) replaceData(order Order, source, next string) error {
	revision, err := lastRevision(source)
	if err != nil {
		return err
	}
	if revision == order.RecoveryEpoch { // the exchange below has been made
		return nil
	}
	if err := os.RemoveAll(next); err != nil {
		return err
	}
	if err := os.MkdirAll(datadir.ToMemberDir(c.DataDir), 0o700); err != nil {
		return err
	}
	peer := "https://" + c.PeerName
	err = snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath:        source,
		SkipHashCheck:       order.Snapshot == "",
		OutputDataDir:       next,
		RevisionBump:        uint64(max(order.RecoveryEpoch-revision, 1)),
		MarkCompacted:       true,
		Name:                c.Name,
		PeerURLs:            []string{peer},
		InitialCluster:      c.Name + "=" + peer,
		InitialClusterToken: token(order.RecoveryEpoch),
	})
	if err != nil {
		return err
	}
	return atomicfile.Exchange(datadir.ToMemberDir(next), datadir.ToMemberDir(c.DataDir))
}

// lastRevision returns the revision that etcd's own restore counts from.
func lastRevision(path string) (revision int64, err error) {
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) error {
		keys := tx.Bucket(schema.Key.Name())
		if keys == nil {
			return errors.New("it is not etcd's")
		}
		if last, _ := keys.Cursor().Last(); last != nil {
			revision = mvcc.BytesToRev(last).Main
		}
		return nil
	})
	return revision, err
}
