package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// A Source takes backups of a controller's running etcd, which is part of a quorum.
type Source struct {
	archiver Archiver
	// dir is etcd's directory.
	dir      string
	id       *identity.Identity
	secrets  *identity.ControllerSecrets
	etcd     *clientv3.Client
	members  *membership.Store
	settings *configrollout.Store
	// reportDamage is told of damage that two examinations in a row have found.
	reportDamage func(etcd.Damage)

	// mu allows one backup or examination at a time.
	mu sync.Mutex

	uploads atomic.Pointer[Uploads]
	// present is the lineage of the last upload.
	present  atomic.Pointer[lineage]
	uploaded notify.Notifier
	hurry    chan struct{}
	prelude  atomic.Pointer[Prelude]
}

// Take returns a backup that has been read back, and examined as a database. The file's offset is at its start.
// It has no name, so it is gone when it is closed or the power is cut.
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
	dir := backupfile.KeptIn(s.archiver.Dir)
	if err := atomicfile.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path := filepath.Join(dir, h.Name())
	return path, atomicfile.Name(f, path)
}

func (s *Source) take(ctx context.Context, why string) (f *os.File, h backupfile.Header, err error) {
	err = s.confirmDamage(func() error {
		f, h, err = s.takeOnce(ctx, why)
		return err
	})
	return f, h, err
}

// Examine looks for damage in etcd's data as Take does, but makes no backup.
func (s *Source) Examine(ctx context.Context) error {
	return s.confirmDamage(func() error { return s.examineOnce(ctx) })
}

// confirmDamage runs try, and runs it again if it finds damage, since that may have been only in the copy.
func (s *Source) confirmDamage(try func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := try()
	if !isDamage(err) {
		return err
	}
	err = try()
	damage, damaged := errors.AsType[etcd.Damage](err)
	if !damaged {
		return err
	}
	s.reportDamage(damage)
	return reason.EtcdDamaged.Wrap(fmt.Errorf("%s: %w", etcd.Damaged, damage))
}

func isDamage(err error) bool {
	_, damaged := errors.AsType[etcd.Damage](err)
	return damaged
}

func (s *Source) snapshot(ctx context.Context) (io.ReadCloser, error) {
	reply, err := s.etcd.SnapshotWithVersion(ctx)
	if err != nil {
		return nil, fmt.Errorf("take a snapshot of etcd: %w", err)
	}
	return reply.Snapshot, nil
}

func (s *Source) examineOnce(ctx context.Context) error {
	snapshot, err := s.snapshot(ctx)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	return s.examine(ctx, func(out io.Writer) error {
		_, err := io.Copy(out, snapshot)
		return err
	})
}

// examine checks the snapshot that fill writes.
func (s *Source) examine(ctx context.Context, fill func(io.Writer) error) error {
	status, err := s.etcd.Status(ctx, s.etcd.Endpoints()[0])
	if err != nil {
		return err
	}
	database, err := s.archiver.placeCopy(s.dir, status.DbSize, 0)
	if err != nil {
		return err
	}
	defer database.Close()
	if err := fill(guardedWriter{ctx, database}); err != nil {
		return err
	}
	summary, err := s.archiver.Examiner.Compare(ctx, database, s.dir, status.Header.ClusterId)
	switch {
	case err != nil:
		return err
	case summary.Revision == 0:
		return etcd.Damage("its database holds no keys")
	case summary.Changed != "":
		// This is no etcd.Damage, which would stop etcd. One wrong object is no reason to stop serving all others.
		return fmt.Errorf(
			"%s: the value of %.200q has changed on the disk; write or delete that object, or restore a backup",
			etcd.Damaged, summary.Changed)
	}
	return nil
}

func (s *Source) takeOnce(ctx context.Context, why string) (*os.File, backupfile.Header, error) {
	status, err := s.etcd.Status(ctx, s.etcd.Endpoints()[0])
	if err != nil {
		return nil, backupfile.Header{}, err
	}
	if err := atomicfile.MkdirAll(s.archiver.Dir, 0o700); err != nil {
		return nil, backupfile.Header{}, err
	}
	f, err := scratchFile(s.archiver.Dir, 2*status.DbSizeInUse) // Half of that is room for a defragmentation.
	if err != nil {
		return nil, backupfile.Header{}, err
	}
	h, err := s.writeTo(ctx, f, why)
	if err != nil {
		f.Close()
		return nil, backupfile.Header{}, err
	}
	return f, h, nil
}

// writeTo writes a backup to a file, examines what it reads back, and rewinds the file.
func (s *Source) writeTo(ctx context.Context, f *os.File, why string) (backupfile.Header, error) {
	h, contents, err := s.describe(ctx)
	if err != nil {
		return h, err
	}
	h.Kept = why
	snapshot, err := s.snapshot(ctx)
	if err != nil {
		return h, err
	}
	defer snapshot.Close()
	// The list of members in the contents must be the one in the snapshot.
	after, err := s.members.Current(ctx)
	if err != nil {
		return h, err
	}
	if after.Revision != contents.MemberList.Revision {
		return h, errors.New("the membership changed meanwhile; try again")
	}
	key, err := writeAndSync(ctx, f, h, contents, snapshot)
	if err != nil {
		return h, err
	}
	if err := s.examine(ctx, func(out io.Writer) error { return readBack(f, key, out) }); err != nil {
		return h, err
	}
	_, err = f.Seek(0, io.SeekStart)
	return h, err
}

// describe returns all of a backup but the snapshot.
func (s *Source) describe(ctx context.Context) (h backupfile.Header, c Contents, err error) {
	view, err := s.members.Current(ctx)
	if err != nil {
		return h, c, err
	}
	if s.id.Step < view.Keys.Rotation.Step { // Its secrets might not open what etcd holds.
		return h, c, errors.New("this controller has yet to take a step of the rotation")
	}
	present, err := s.lineage(ctx, view.RecoveryEpoch())
	if err != nil {
		return h, c, err
	}
	settings, err := s.settings.InForce(ctx)
	if err != nil {
		return h, c, err
	}
	latest, err := s.etcd.Get(ctx, idKey) // Any read tells etcd's revision.
	if err != nil {
		return h, c, err
	}
	h = backupfile.Header{
		Cluster:  s.id.Cluster.Name,
		ID:       present.id,
		Epoch:    present.name,
		Node:     s.id.Name,
		Time:     time.Now().UTC().Truncate(time.Second),
		Release:  s.archiver.Release,
		Revision: latest.Header.Revision,
		Step:     view.Keys.Rotation.Step,
		Owner:    view.Owner(s.id.Owner),
		Examined: true, // If the examination fails, nobody gets the file.
	}
	return h, Contents{Secrets: s.secrets.Secrets, MemberList: view.List, Config: settings}, nil
}
