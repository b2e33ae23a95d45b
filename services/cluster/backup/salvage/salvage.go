// Package salvage lets a cluster be brought back from nothing but the further disk that holds its etcd's data.
//
// etcd's data alone is not enough. The cluster key, which seals the CAs, the configuration and the Secrets in it, is on
// the system disk. So a controller also keeps the rest of what a backup holds in etcd's directory, under the disk's
// encryption, as a "keelson-etcd-keys" document. A node that adopts the disk makes an ordinary backup of the two.
package salvage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// keysFile is in etcd's directory.
const keysFile = "keys.json"

// keys are all of a backup but etcd's data.
type keys struct {
	Header   backupfile.Header `json:"header"`
	Contents backup.Contents   `json:"contents"`
}

var format = atomicfile.Format[keys]{Name: "keelson-etcd-keys", Version: 1}

// KeySaver is the service "etcd-keys", which keeps the document up to date while etcd is on a further disk.
type KeySaver struct {
	Release release.Release

	Identity          *graph.Value[*identity.Identity]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	MemberCache       *graph.Value[*membership.Cache]
	Config            *graph.Value[*configrollout.Store]
	EtcdDir           *graph.Value[string]
}

// Service declares the service for the graph.
func (k KeySaver) Service() graph.Service {
	return graph.Service{
		Name:        "etcd-keys",
		Description: "Saves the cluster's keys beside etcd's data on a further disk",
		Reason:      reason.EtcdKeysNotSaved,
		Needs:       graph.Keys(k.Identity, k.ControllerSecrets, k.MemberCache, k.Config, k.EtcdDir),
		Run:         k.run,
	}
}

func (k KeySaver) run(ctx context.Context) error {
	path := filepath.Join(k.EtcdDir.Get(ctx), keysFile)
	if k.EtcdDir.Get(ctx) == layout.EtcdData {
		graph.Ready(ctx)
		// The document may have come along when the data moved back. It would keep a key after its rotation.
		return os.RemoveAll(path)
	}
	type revisions struct{ membership, config int64 }
	saved := revisions{-1, -1}
	for v := range k.MemberCache.Get(ctx).Views(ctx) {
		now := revisions{v.Revision, v.Presence[v.Self].Config}
		if now == saved {
			continue
		}
		if err := k.save(ctx, path, v.List); err != nil {
			return err
		}
		saved = now
		graph.Ready(ctx)
	}
	return nil
}

func (k KeySaver) save(ctx context.Context, path string, list membership.List) error {
	settings, err := k.Config.Get(ctx).InForce(ctx)
	if err != nil {
		return err
	}
	id := k.Identity.Get(ctx)
	return format.Save(path, keys{
		Header: backupfile.Header{
			Cluster:  id.Cluster.Name,
			Node:     id.Name,
			Release:  k.Release,
			Revision: list.Revision,
			Step:     min(id.Step, list.Keys.Rotation.Step),
			Owner:    list.Owner(id.Owner),
		},
		Contents: backup.Contents{Secrets: k.ControllerSecrets.Get(ctx).Secrets, MemberList: list, Config: settings},
	})
}

// Write writes a backup of a directory that no etcd uses, and changes nothing in it. The backup is encrypted to the
// recovery key of the cluster to which the data belongs.
func Write(ctx context.Context, archiver backup.Archiver, out io.Writer, dir string) error {
	k, err := format.Load(filepath.Join(dir, keysFile))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s lacks the cluster's keys, so no backup can be made of it", dir)
	}
	if err != nil {
		return err
	}
	return archiver.Export(ctx, out, dir, k.Header, k.Contents)
}
