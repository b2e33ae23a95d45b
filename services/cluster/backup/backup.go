// Package backup takes backups: on a schedule, when asked, and before etcd's data is erased.
// Package archive has the file's format.
//
// It keeps two keys in etcd:
//
//	/keelson/id     a "keelson-id" document with the cluster's [backupfile.Header.ID]
//	/keelson/epoch  a "keelson-epoch" document with its [backupfile.Header.Epoch], if it was written in the present era
package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync"
	"time"

	"filippo.io/age"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// Contents are what a backup holds beside etcd's data: what a controller needs before etcd can start.
type Contents struct {
	Secrets    pki.Secrets     `json:"secrets"`
	MemberList membership.List `json:"roster"`
	Config     *config.File    `json:"config"`
}

// ContentsFormat is that of their line.
var ContentsFormat = atomicfile.Format[Contents]{Name: "keelson-backup-contents", Version: 1}

const idKey, epochKey = "/keelson/id", "/keelson/epoch"

var (
	idFormat    = atomicfile.Format[string]{Name: "keelson-id", Version: 1}
	epochFormat = atomicfile.Format[string]{Name: "keelson-epoch", Version: 1}
)

// A Source is a controller that is part of a quorum.
type Source struct {
	keeper Keeper
	// folder is etcd's.
	folder   string
	id       *identity.Identity
	seat     *identity.ControllerSecrets
	etcd     *clientv3.Client
	members  *membership.Store
	settings *configrollout.Store
	// condemn is told of damage that two examinations in a row have found.
	condemn func(etcd.Damage)

	one sync.Mutex
}

// ensure returns the value of a key, and first makes it fresh unless the key was written at or after a revision.
// It reads first, since a full etcd refuses even a write that would not happen.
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
			if written = reply.Kvs[0].ModRevision; written >= since {
				return format.Decode(reply.Kvs[0].Value)
			}
		}
		unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", written)
		if _, err := s.etcd.Txn(ctx).If(unchanged).Then(clientv3.OpPut(key, string(value))).Commit(); err != nil {
			return "", err
		}
	}
}

// epoch names the cluster in an era. The era's number would not do: two restores of one backup can get the same.
func (s *Source) epoch(ctx context.Context, era int64) (epoch, error) {
	id, err := s.ensure(ctx, idKey, idFormat, 0, backupfile.NewID())
	if err != nil {
		return epoch{}, err
	}
	name, err := s.ensure(ctx, epochKey, epochFormat, era, backupfile.NewEpoch())
	if err != nil && !errors.Is(err, rpctypes.ErrNoSpace) { // a full etcd is still backed up, under no epoch
		return epoch{}, err
	}
	return epoch{id: id, name: name, era: era}, nil
}

// Take returns a backup that has been read back, and examined as a database.
// Its file is at the start, and has no name: it is gone when it is closed, or the power is cut.
func (s *Source) Take(ctx context.Context) (*os.File, backupfile.Header, error) {
	return s.take(ctx, "")
}

// Keep takes a backup that stays until somebody deletes it, and returns its path. why becomes part of its name.
func (s *Source) Keep(ctx context.Context, why string) (string, error) {
	f, h, err := s.take(ctx, why)
	if err != nil {
		return "", err
	}
	defer f.Close()
	dir := backupfile.KeptIn(s.keeper.Dir)
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(dir, h.Name())
	return path, atomicfile.Name(f, path)
}

func (s *Source) take(ctx context.Context, why string) (f *os.File, h backupfile.Header, err error) {
	err = s.confirmed(func() error {
		f, h, err = s.write(ctx, why)
		return err
	})
	return f, h, err
}

// Examine looks for damage in etcd's data as Take does, and makes no backup.
func (s *Source) Examine(ctx context.Context) error {
	return s.confirmed(func() error {
		snapshot, err := s.etcd.SnapshotWithVersion(ctx)
		if err != nil {
			return fmt.Errorf("take a snapshot of etcd: %w", err)
		}
		defer snapshot.Snapshot.Close()
		return s.examine(ctx, func(out io.Writer) error {
			_, err := io.Copy(out, snapshot.Snapshot)
			return err
		})
	})
}

// confirmed tries again after damage, which may have been only the copy's.
func (s *Source) confirmed(try func() error) error {
	s.one.Lock()
	defer s.one.Unlock()
	err := try()
	if _, damaged := errors.AsType[etcd.Damage](err); !damaged {
		return err
	}
	err = try()
	if damage, damaged := errors.AsType[etcd.Damage](err); damaged {
		s.condemn(damage)
		return fmt.Errorf("%s: %w", etcd.Damaged, damage)
	}
	return err
}

// examine checks the snapshot that fill writes.
func (s *Source) examine(ctx context.Context, fill func(io.Writer) error) error {
	status, err := s.etcd.Status(ctx, s.etcd.Endpoints()[0])
	if err != nil {
		return err
	}
	database, err := s.keeper.placeCopy(s.folder, status.DbSize, 0)
	if err != nil {
		return err
	}
	defer database.Close()
	if err := fill(careful{ctx, database}); err != nil {
		return err
	}
	summary, err := s.keeper.Examiner.Compare(ctx, database, s.folder, status.Header.ClusterId)
	switch {
	case err != nil:
		return err
	case summary.Revision == 0:
		return etcd.Damage("its database holds no keys")
	case summary.Changed != "": // one wrong object is no reason to stop serving all others
		return fmt.Errorf(
			"%s: the value of %.200q has changed on the disk; write or delete that object, or restore a backup",
			etcd.Damaged, summary.Changed)
	}
	return nil
}

func (s *Source) write(ctx context.Context, why string) (_ *os.File, h backupfile.Header, err error) {
	status, err := s.etcd.Status(ctx, s.etcd.Endpoints()[0])
	if err != nil {
		return nil, h, err
	}
	if err := atomicfile.MkdirAll(s.keeper.Dir, 0o700); err != nil {
		return nil, h, err
	}
	f, err := scratch(s.keeper.Dir, 2*status.DbSizeInUse) // the half of it is for a defragmentation
	if err != nil {
		return nil, h, err
	}
	defer func() {
		if err != nil {
			f.Close()
		}
	}()
	h, contents, err := s.describe(ctx)
	if err != nil {
		return nil, h, err
	}
	h.Kept = why
	snapshot, err := s.etcd.SnapshotWithVersion(ctx)
	if err != nil {
		return nil, h, fmt.Errorf("take a snapshot of etcd: %w", err)
	}
	defer snapshot.Snapshot.Close()
	if after, err := s.members.Current(ctx); err != nil {
		return nil, h, err
	} else if after.Revision != contents.MemberList.Revision {
		return nil, h, errors.New("the membership changed meanwhile; try again")
	}
	key, err := seal(ctx, f, h, contents, snapshot.Snapshot)
	if err != nil {
		return nil, h, err
	}
	if err := s.examine(ctx, func(out io.Writer) error { return readBack(f, key, out) }); err != nil {
		return nil, h, err
	}
	_, err = f.Seek(0, io.SeekStart)
	return f, h, err
}

// describe returns all of a backup but the snapshot.
func (s *Source) describe(ctx context.Context) (h backupfile.Header, c Contents, err error) {
	view, err := s.members.Current(ctx)
	if err != nil {
		return h, c, err
	}
	if s.id.Step < view.Keys.Rotation.Step { // its secrets might not open what etcd holds
		return h, c, errors.New("this controller has yet to take a step of the rotation")
	}
	now, err := s.epoch(ctx, view.RecoveryEpoch())
	if err != nil {
		return h, c, err
	}
	settings, err := s.settings.InForce(ctx)
	if err != nil {
		return h, c, err
	}
	reached, err := s.etcd.Get(ctx, idKey)
	if err != nil {
		return h, c, err
	}
	h = backupfile.Header{
		Cluster:  s.id.Cluster.Name,
		ID:       now.id,
		Epoch:    now.name,
		Node:     s.id.Name,
		Time:     time.Now().UTC().Truncate(time.Second),
		Release:  s.keeper.Release,
		Revision: reached.Header.Revision,
		Step:     view.Keys.Rotation.Step,
		Owner:    view.Owner(s.id.Owner),
		Examined: true, // or else nobody gets the file
	}
	return h, Contents{s.seat.Secrets, view.List, settings}, nil
}

// seal writes a backup to a file, and returns a key with which to read it back.
func seal(ctx context.Context, f *os.File, h backupfile.Header, c Contents, snapshot io.Reader) (age.Identity, error) {
	key, err := write(careful{ctx, f}, h, c, snapshot)
	if err != nil {
		return nil, err
	}
	return key, f.Sync()
}

func write(out io.Writer, h backupfile.Header, c Contents, snapshot io.Reader) (age.Identity, error) {
	signer, err := c.Secrets.CA(pki.Node)
	if err != nil {
		return nil, err
	}
	line, err := ContentsFormat.Encode(c)
	if err != nil {
		return nil, err
	}
	return backupfile.Write(out, h, signer, line, snapshot)
}

func readBack(f *os.File, key age.Identity, snapshot io.Writer) error {
	written, err := backupfile.NewReader(io.NewSectionReader(f, 0, math.MaxInt64))
	if err != nil {
		return err
	}
	_, err = written.Open(key, snapshot)
	return err
}
