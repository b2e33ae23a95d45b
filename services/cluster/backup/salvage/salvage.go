// Package salvage makes the etcd data on a further disk enough to bring its cluster back.
//
// etcd's data alone is not: the key that seals the authorities, the configuration and the Secrets in it is on the
// system disk. So a controller keeps all else that a backup holds in etcd's folder, as a "keelson-etcd-keys"
// document, under the same encryption. A node that adopts the disk makes an ordinary backup of the two.
package salvage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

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

// keysFile is in etcd's folder.
const keysFile = "keys.json"

type keys struct {
	Header   backupfile.Header `json:"header"`
	Contents backup.Contents   `json:"contents"`
}

var format = atomicfile.Format[keys]{Name: "keelson-etcd-keys", Version: 1}

// Keeper is the service "etcd-keys", which keeps the document true.
type Keeper struct {
	Release release.Release

	Identity          *graph.Value[*identity.Identity]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	MemberCache       *graph.Value[*membership.Cache]
	Config            *graph.Value[*configrollout.Store]
	EtcdDir           *graph.Value[string]
}

// Service returns the service.
func (k Keeper) Service() graph.Service {
	needs := graph.Keys(k.Identity, k.ControllerSecrets, k.MemberCache, k.Config, k.EtcdDir)
	return graph.Service{Name: "etcd-keys", Needs: needs, Run: k.run}
}

func (k Keeper) run(ctx context.Context) error {
	path := filepath.Join(k.EtcdDir.Get(ctx), keysFile)
	if k.EtcdDir.Get(ctx) == layout.EtcdData {
		graph.Ready(ctx)
		return os.RemoveAll(path) // it came along in a move, and would keep a key after its rotation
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

func (k Keeper) save(ctx context.Context, path string, roster membership.List) error {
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
			Revision: roster.Revision,
			Step:     min(id.Step, roster.Keys.Rotation.Step),
			Owner:    roster.Owner(id.Owner),
		},
		Contents: backup.Contents{Secrets: k.ControllerSecrets.Get(ctx).Secrets, MemberList: roster, Config: settings},
	})
}

// Write writes a backup of a folder that no etcd uses, and changes nothing in it. The backup is encrypted to the
// recovery key of the cluster that the data is of.
func Write(ctx context.Context, keeper backup.Keeper, out io.Writer, folder string) error {
	k, err := format.Load(filepath.Join(folder, keysFile))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s lacks the cluster's keys, so no backup can be made of it", folder)
	} else if err != nil {
		return err
	}
	return keeper.Export(ctx, out, folder, k.Header, k.Contents)
}
