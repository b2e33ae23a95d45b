package membership

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/node/identity"
)

// ListFormat is the format of the roster on disk.
var ListFormat = atomicfile.Format[List]{Name: "keelson-roster", Version: 1}

// FirstList returns what a founder knows before etcd has started.
func FirstList(id *identity.Identity, key pki.Certificate) List {
	return List{Members: map[string]*Member{id.Name: {
		Name: id.Name, MachineID: id.MachineID, Key: key.Certificate.RawSubjectPublicKeyInfo,
		Roles: []string{config.Controller, config.Worker}, EtcdID: identity.BootstrapEtcdID, Voter: true,
	}}}
}

// OpenCache returns the book of the node whose root is given. At a founding it first saves the first roster.
//
// Any other node without a roster has lost it, and its view says so. It begins with an empty one, which a controller's
// call fills. A controller that still has etcd's data begins with itself on the seat that it holds, so that its etcd
// starts and gives the roster back. That also serves a founder whose founding was cut short after etcd had started.
func OpenCache(root string, id *identity.Identity, key pki.Certificate) (*Cache, error) {
	path := filepath.Join(root, layout.MemberList)
	saved, err := ListFormat.Load(path)
	if err == nil {
		return NewCache(id.Name, key, saved), nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	roster, founding, err := withoutRoster(root, id, key)
	if err != nil {
		return nil, err
	}
	if founding {
		if err := ListFormat.Save(path, roster); err != nil {
			return nil, err
		}
	}
	book := NewCache(id.Name, key, roster)
	book.view.ListWasMissing = !founding
	return book, nil
}

func withoutRoster(root string, id *identity.Identity, key pki.Certificate) (roster List, founding bool, err error) {
	seat, err := identity.ControllerSecretsFormat.Load(filepath.Join(root, layout.ControllerSecrets))
	if errors.Is(err, fs.ErrNotExist) {
		return List{}, false, nil
	}
	if err != nil {
		return List{}, false, err
	}
	roster = FirstList(id, key)
	if mayHaveLog(filepath.Join(root, layout.EtcdData)) {
		roster.Members[id.Name].EtcdID = seat.ID
		return roster, false, nil
	}
	if !id.Bootstrapped {
		return List{}, false, nil
	}
	trace, err := identity.TraceOfEtcd(root)
	if err != nil || trace != "" || seat.ID != identity.BootstrapEtcdID || id.Step != 0 {
		return List{}, false, err
	}
	return roster, true, nil
}

// mayHaveLog reports whether etcd's folder holds its log, or is a link to a further disk, which is not mounted yet.
func mayHaveLog(folder string) bool {
	if _, err := os.Readlink(folder); err == nil {
		return true
	}
	entries, _ := os.ReadDir(filepath.Join(folder, "member", "wal")) // one that cannot be read is of no use either
	return len(entries) > 0
}
