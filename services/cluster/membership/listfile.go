package membership

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/node/identity"
)

// ListFormat is the format in which a node saves its list of members.
var ListFormat = atomicfile.Format[List]{Name: "keelson-roster", Version: 1}

// FirstList returns the list with which a node bootstraps a cluster, before etcd has started.
func FirstList(id *identity.Identity, key pki.Certificate) List {
	self := &Member{
		Name:      id.Name,
		MachineID: id.MachineID,
		Key:       key.Certificate.RawSubjectPublicKeyInfo,
		Roles:     []string{config.Controller, config.Worker},
		EtcdID:    identity.BootstrapEtcdID,
		Voter:     true,
	}
	return List{Members: map[string]*Member{id.Name: self}}
}

// OpenCache returns a cache with the list that is saved under the node's root directory. A node that bootstraps a
// cluster has none yet, and saves [FirstList].
//
// Any other node without the file has lost it, and [View.ListWasMissing] says so. It starts with an empty list, which
// the next call from a controller fills. A controller that still has etcd's data starts with a list of just itself, so
// that its etcd runs and gives the real list back. That also serves a node whose bootstrap was cut short after etcd had
// started.
func OpenCache(root string, id *identity.Identity, key pki.Certificate) (*Cache, error) {
	path := filepath.Join(root, layout.MemberList)
	saved, err := ListFormat.Load(path)
	if err == nil {
		return NewCache(id.Name, key, saved), nil
	}
	if errors.Is(err, atomicfile.ErrDamaged) {
		return nil, reason.MemberListDamaged.Wrap(err)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	list, bootstrapping, err := substituteList(root, id, key)
	if err != nil {
		return nil, err
	}
	if bootstrapping {
		if err := ListFormat.Save(path, list); err != nil {
			return nil, reason.MemberListNotSaved.Wrap(err)
		}
	}
	cache := NewCache(id.Name, key, list)
	cache.view.ListWasMissing = !bootstrapping
	return cache, nil
}

// substituteList returns the list for a node that has none saved, and whether that is because it bootstraps a cluster.
func substituteList(root string, id *identity.Identity, key pki.Certificate) (List, bool, error) {
	secrets, err := identity.ControllerSecretsFormat.Load(filepath.Join(root, layout.ControllerSecrets))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return List{}, false, nil
	case errors.Is(err, atomicfile.ErrDamaged):
		return List{}, false, reason.ControllerSecretsDamaged.Wrap(err)
	case err != nil:
		return List{}, false, err
	}
	list := FirstList(id, key)
	if mayHaveLog(filepath.Join(root, layout.EtcdData)) {
		list.Members[id.Name].EtcdID = secrets.ID
		return list, false, nil
	}
	if !id.Bootstrapped {
		return List{}, false, nil
	}
	trace, err := identity.TraceOfEtcd(root)
	if err != nil {
		return List{}, false, err
	}
	// If etcd has ever run here, to bootstrap again would replace the cluster with an empty one.
	if trace != "" || secrets.ID != identity.BootstrapEtcdID || id.Step != 0 {
		return List{}, false, nil
	}
	return list, true, nil
}

// mayHaveLog reports whether etcd's directory holds its log, or is a link to a further disk, which is not mounted yet.
func mayHaveLog(dir string) bool {
	if _, err := os.Readlink(dir); err == nil {
		return true
	}
	entries, _ := os.ReadDir(filepath.Join(dir, "member", "wal")) // A log that cannot be read is of no use either.
	return len(entries) > 0
}
