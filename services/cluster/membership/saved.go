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

// RosterFormat is the format of the roster on disk.
var RosterFormat = atomicfile.Format[Roster]{Name: "keelson-roster", Version: 1}

// FirstRoster returns what a founder knows before etcd has started.
func FirstRoster(id *identity.Identity, key pki.Leaf) Roster {
	return Roster{Members: map[string]*Member{id.Name: {
		Name: id.Name, MachineID: id.MachineID, Key: key.Certificate.RawSubjectPublicKeyInfo,
		Roles: []string{config.Controller, config.Worker}, Seat: identity.FounderSeat, Voter: true,
	}}}
}

// OpenBook returns the book of the node whose root is given. At a founding it first saves the first roster.
//
// Any other node without a roster has lost it, and its view says so. It begins with an empty one, which a controller's
// call fills. A controller that still has etcd's data begins with itself on the seat that it holds, so that its etcd
// starts and gives the roster back. That also serves a founder whose founding was cut short after etcd had started.
func OpenBook(root string, id *identity.Identity, key pki.Leaf) (*Book, error) {
	path := filepath.Join(root, layout.Roster)
	saved, err := RosterFormat.Load(path)
	if err == nil {
		return NewBook(id.Name, key, saved), nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	roster, founding, err := withoutRoster(root, id, key)
	if err != nil {
		return nil, err
	}
	if founding {
		if err := RosterFormat.Save(path, roster); err != nil {
			return nil, err
		}
	}
	book := NewBook(id.Name, key, roster)
	book.view.RosterWasMissing = !founding
	return book, nil
}

func withoutRoster(root string, id *identity.Identity, key pki.Leaf) (roster Roster, founding bool, err error) {
	seat, err := identity.SeatFormat.Load(filepath.Join(root, layout.Seat))
	if errors.Is(err, fs.ErrNotExist) {
		return Roster{}, false, nil
	}
	if err != nil {
		return Roster{}, false, err
	}
	roster = FirstRoster(id, key)
	if mayHaveLog(filepath.Join(root, layout.EtcdData)) {
		roster.Members[id.Name].Seat = seat.ID
		return roster, false, nil
	}
	if !id.Founder {
		return Roster{}, false, nil
	}
	trace, err := identity.TraceOfEtcd(root)
	if err != nil || trace != "" || seat.ID != identity.FounderSeat || id.Step != 0 {
		return Roster{}, false, err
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
