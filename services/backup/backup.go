// Package backup takes backups, on a schedule and when asked. Package archive has the file's format.
//
// It keeps one key in etcd: /keelson/id, a "keelson-id" document with the cluster's [archive.Header.ID].
package backup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/release"
	"github.com/keelson-os/keelson/services/backup/archive"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/inspect"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/pki"
	"github.com/keelson-os/keelson/services/rollout"
)

// Contents are what a backup holds beside etcd's data: what a controller needs before etcd can start.
type Contents struct {
	Secrets pki.Secrets       `json:"secrets"`
	Roster  membership.Roster `json:"roster"`
	Config  *config.File      `json:"config"`
}

// ContentsFormat is that of their line.
var ContentsFormat = durable.Format[Contents]{Name: "keelson-backup-contents", Version: 1}

const idKey = "/keelson/id"

var idFormat = durable.Format[string]{Name: "keelson-id", Version: 1}

// spare is what a backup must leave free on its disk, beyond the room that etcd needs to defragment.
const spare = 256 << 20

// A Source is a controller that is part of a quorum.
type Source struct {
	dir      string
	release  release.Release
	id       *identity.Identity
	seat     *identity.Seat
	etcd     *clientv3.Client
	members  *membership.Store
	settings *rollout.Store

	one sync.Mutex
}

// clusterID makes one if there is none. It reads first, since a full etcd refuses even a write that would not happen.
func (s *Source) clusterID(ctx context.Context) (id string, revision int64, err error) {
	for {
		reply, err := s.etcd.Get(ctx, idKey)
		if err != nil {
			return "", 0, err
		} else if len(reply.Kvs) > 0 {
			id, err = idFormat.Decode(reply.Kvs[0].Value)
			return id, reply.Header.Revision, err
		}
		value, err := idFormat.Encode(strings.ToLower(rand.Text()[:8]))
		if err == nil {
			_, err = s.etcd.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(idKey), "=", 0)).Then(clientv3.OpPut(idKey, string(value))).Commit()
		}
		if err != nil {
			return "", 0, err
		}
	}
}

// Take returns a backup that has been read back. Its file is at the start, and has no name: it is gone when it is closed, or the power is cut.
func (s *Source) Take(ctx context.Context) (*os.File, archive.Header, error) {
	s.one.Lock()
	defer s.one.Unlock()
	status, err := s.etcd.Status(ctx, s.etcd.Endpoints()[0])
	if err := errors.Join(err, os.MkdirAll(s.dir, 0o700)); err != nil {
		return nil, archive.Header{}, err
	}
	if free := inspect.Usage(s.dir).GetFreeBytes(); free < 2*status.DbSizeInUse+spare {
		return nil, archive.Header{}, fmt.Errorf("the state partition has only %d MiB free", free>>20)
	}
	f, err := durable.Nameless(s.dir)
	if err != nil {
		return nil, archive.Header{}, err
	}
	h, err := s.write(ctx, f)
	if err != nil {
		return nil, h, errors.Join(err, f.Close())
	}
	return f, h, nil
}

func (s *Source) write(ctx context.Context, f *os.File) (archive.Header, error) {
	id, revision, err1 := s.clusterID(ctx)
	before, err2 := s.members.Current(ctx)
	settings, err3 := s.settings.InForce(ctx)
	signer, err4 := s.seat.Authority(pki.Node)
	h := archive.Header{Cluster: s.id.Cluster.Name, ID: id, Node: s.id.Name, Time: time.Now().UTC().Truncate(time.Second), Release: s.release,
		Revision: revision, Step: before.Keys.Rotation.Step, Owner: s.id.Owner}
	if err := cmp.Or(err1, err2, err3, err4); err != nil {
		return h, err
	} else if s.id.Step < h.Step { // its secrets might not open what etcd holds
		return h, errors.New("this controller has yet to take a step of the rotation")
	}
	contents, err := ContentsFormat.Encode(Contents{s.seat.Secrets, before.Roster, settings})
	if err != nil {
		return h, err
	}
	snapshot, err := s.etcd.SnapshotWithVersion(ctx)
	if err != nil {
		return h, fmt.Errorf("take a snapshot of etcd: %w", err)
	}
	defer snapshot.Snapshot.Close()
	if after, err := s.members.Current(ctx); err != nil || after.Revision != before.Revision {
		return h, cmp.Or(err, errors.New("the membership changed meanwhile; try again"))
	}
	key, err := archive.Write(f, h, signer, contents, snapshot.Snapshot)
	if err = errors.Join(err, f.Sync()); err != nil {
		return h, err
	}
	written, err := archive.NewReader(io.NewSectionReader(f, 0, math.MaxInt64))
	if err == nil {
		_, err = written.Open(key, io.Discard)
	}
	_, rewound := f.Seek(0, io.SeekStart)
	return h, errors.Join(err, rewound)
}
