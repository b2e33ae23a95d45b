// Package recovery has one node begin a new era of a cluster, from a backup or from its own data.
//
// That changes several files. So it first saves them all as one "keelson-refounding" document, which commits it, and
// [Finish] puts them in place while nothing runs that uses them. A power cut leaves the old cluster or the new.
package recovery

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// A Plan is all that the node is to hold.
type Plan struct {
	ControllerSecrets identity.ControllerSecrets `json:"seat"`
	MemberList        membership.List            `json:"roster"`
	Order             etcd.Order                 `json:"order"`
	// These two are only in a restore.
	Identity *identity.Identity     `json:"identity,omitempty"`
	Settings *nodeconfig.Assignment `json:"settings,omitempty"`
	// Unlink has etcd begin on the state partition, since its further disk is not there.
	Unlink bool `json:"unlink,omitempty"`
}

var format = atomicfile.Format[Plan]{Name: "keelson-refounding", Version: 1}

// FromOwnData returns the plan of a controller that goes on alone. revision is its etcd's.
func FromOwnData(id *identity.Identity, v membership.View, revision int64) (Plan, error) {
	if err := v.CheckRecovery(); err != nil {
		return Plan{}, err
	}
	seat, err := identity.ControllerSecretsFormat.Load(layout.ControllerSecrets)
	if err != nil {
		return Plan{}, err
	}
	replaced, err := etcd.Unsaved(layout.RecoveryOrder, etcd.OriginOf(id, seat.Secrets, v.List))
	if err != nil {
		return Plan{}, err
	}
	era, self := membership.NextRecoveryEpoch(max(revision, v.Revision), time.Now()), *v.Members[v.Self]
	seat.ID = etcd.FirstEtcdID(self.Name, era)
	self.EtcdID = seat.ID
	roster, err := v.Recovered(era, self, nil)
	return Plan{
		ControllerSecrets: seat,
		MemberList:        roster,
		Order:             etcd.Order{RecoveryEpoch: era, Replaces: replaced},
	}, err
}

// Commit saves the plan. It takes effect when the service "identity" next starts.
func (p Plan) Commit() error { return format.Save(layout.RecoveryPlan, p) }

// Finish carries out a plan, if one is committed.
func Finish() error { return finish("/") }

// finish takes the folder that is the node's root.
func finish(root string) error {
	at := func(path string) string { return filepath.Join(root, path) }
	p, err := format.Load(at(layout.RecoveryPlan))
	if errors.Is(err, fs.ErrNotExist) {
		return removeUnordered(at)
	} else if err != nil {
		return err
	}
	// The order comes first, since it holds the key of the data that the old seat opens.
	if err := etcd.OrderFormat.Save(at(layout.RecoveryOrder), p.Order); err != nil {
		return err
	}
	if err := identity.ControllerSecretsFormat.Save(at(layout.ControllerSecrets), p.ControllerSecrets); err != nil {
		return err
	}
	if err := membership.ListFormat.Save(at(layout.MemberList), p.MemberList); err != nil {
		return err
	}
	if p.Unlink {
		if err := unlink(at(layout.EtcdData)); err != nil {
			return err
		}
	}
	if p.Identity != nil {
		if err := p.Identity.Save(at(layout.Identity)); err != nil {
			return err
		}
		if err := nodeconfig.Join(*p.Settings, p.Settings.Network.Network); err != nil {
			return err
		}
		if err := os.RemoveAll(at(layout.PKICache)); err != nil {
			return err
		}
	}
	if err := os.Remove(at(layout.RecoveryPlan)); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(at(layout.State)); err != nil {
		return err
	}
	return removeUnordered(at)
}

// removeUnordered removes the snapshots of restores that were cut short before their commit, or followed by another.
func removeUnordered(at func(string) string) error {
	order, err := etcd.OrderFormat.Load(at(layout.RecoveryOrder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil // any may be the one that it names, and the service "consensus" reports it
	}
	snapshots, _ := filepath.Glob(at(layout.RecoveryData) + "*") // the pattern is well formed
	for _, path := range snapshots {
		if path == at(order.Snapshot) {
			continue
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
