package recovery

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// A Readmission is all that a node is to hold once the cluster has taken it back. The identity has a new key, and the
// old name and machine ID, by which the volumes know their node.
type Readmission struct {
	Identity   *identity.Identity    `json:"identity"`
	MemberList membership.List       `json:"roster"`
	Settings   nodeconfig.Assignment `json:"settings"`
}

var readmissionFormat = atomicfile.Format[Readmission]{Name: "keelson-readmission", Version: 1}

// Commit saves the readmission. The node must reboot afterwards, since its pods' range may have changed.
func (r Readmission) Commit() error { return readmissionFormat.Save(layout.Readmission, r) }

func finishReadmission(root string) error {
	path := filepath.Join(root, layout.Readmission)
	r, err := readmissionFormat.Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := r.install(root); err != nil {
		return fmt.Errorf("finish the node's readmission: %w", err)
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}

// install writes the files under the node's root directory. It may be done any number of times.
func (r Readmission) install(root string) error {
	if err := r.noteOriginOfOldData(root); err != nil {
		return err
	}
	if err := membership.ListFormat.Save(filepath.Join(root, layout.MemberList), r.MemberList); err != nil {
		return err
	}
	settings := filepath.Join(root, layout.Settings)
	if err := nodeconfig.JoinAt(settings, r.Settings, r.Settings.Network.Network); err != nil {
		return err
	}
	return r.Identity.Save(filepath.Join(root, layout.Identity))
}

// noteOriginOfOldData is for a former controller that has not heard that it left etcd. Its new list says so, and the
// service "seat" then saves its data as a backup and erases the data, the secrets and this note. That backup must have
// the rotation's step of its own time, and be for the newest recovery key.
func (r Readmission) noteOriginOfOldData(root string) error {
	order := filepath.Join(root, layout.RecoveryOrder)
	if _, err := os.Stat(order); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// None of these is a reason to leave the node without an identity. "seat" reports secrets that it cannot read.
	secrets, noSecrets := identity.ControllerSecretsFormat.Load(filepath.Join(root, layout.ControllerSecrets))
	old, noIdentity := identity.Load(filepath.Join(root, layout.Identity))
	list, noList := membership.ListFormat.Load(filepath.Join(root, layout.MemberList))
	if known := errors.Join(noSecrets, noIdentity, noList) == nil; !known {
		return nil
	}
	origin := etcd.OriginOf(old, secrets.Secrets, list)
	origin.Owner = r.Identity.Owner
	return etcd.OrderFormat.Save(order, etcd.Order{Replaces: origin})
}
