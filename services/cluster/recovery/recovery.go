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

// A Plan is all that the node is to hold after a recovery.
type Plan struct {
	ControllerSecrets identity.ControllerSecrets `json:"seat"`
	MemberList        membership.List            `json:"roster"`
	// Order tells etcd how to start the new epoch.
	Order etcd.Order `json:"order"`
	// Only a restore sets Identity and Settings.
	Identity *identity.Identity     `json:"identity,omitempty"`
	Settings *nodeconfig.Assignment `json:"settings,omitempty"`
	// Unlink makes etcd start on the state partition, because its further disk is not there.
	Unlink bool `json:"unlink,omitempty"`
}

var format = atomicfile.Format[Plan]{Name: "keelson-refounding", Version: 1}

// FromOwnData returns the plan with which a controller goes on alone. revision is that of its etcd.
func FromOwnData(id *identity.Identity, v membership.View, revision int64) (Plan, error) {
	return fromOwnData("/", id, v, revision)
}

func fromOwnData(root string, id *identity.Identity, v membership.View, revision int64) (Plan, error) {
	if err := v.CheckRecovery(); err != nil {
		return Plan{}, err
	}
	secrets, err := identity.ControllerSecretsFormat.Load(filepath.Join(root, layout.ControllerSecrets))
	if err != nil {
		return Plan{}, err
	}
	replaced, err := etcd.Unsaved(filepath.Join(root, layout.RecoveryOrder), etcd.OriginOf(id, secrets.Secrets, v.List))
	if err != nil {
		return Plan{}, err
	}
	epoch := membership.NextRecoveryEpoch(max(revision, v.Revision), time.Now())
	self := *v.Members[v.Self]
	self.EtcdID = etcd.FirstEtcdID(self.Name, epoch)
	secrets.ID = self.EtcdID
	list, err := v.Recovered(epoch, self, nil)
	if err != nil {
		return Plan{}, err
	}
	return Plan{
		ControllerSecrets: secrets,
		MemberList:        list,
		Order:             etcd.Order{RecoveryEpoch: epoch, Replaces: replaced},
	}, nil
}

// Commit saves the plan. It takes effect when the service "identity" next starts.
func (p Plan) Commit() error { return format.Save(layout.RecoveryPlan, p) }

// Finish carries out the committed plan, if there is one. Nothing that uses the node's state may run meanwhile.
func Finish() error { return finish("/") }

func finish(root string) error {
	if err := finishReadmission(root); err != nil {
		return err
	}
	path := filepath.Join(root, layout.RecoveryPlan)
	p, err := format.Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		return removeUnusedSnapshots(root)
	}
	if err != nil {
		return err
	}
	if err := p.install(root); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	if err := atomicfile.SyncDir(filepath.Join(root, layout.State)); err != nil {
		return err
	}
	return removeUnusedSnapshots(root)
}

// install writes the plan's files under the node's root directory. It may be done any number of times.
func (p Plan) install(root string) error {
	at := func(path string) string { return filepath.Join(root, path) }
	// The order comes first. It holds the key of the old data, which the next step overwrites.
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
	if p.Identity == nil {
		return nil
	}
	if err := p.Identity.Save(at(layout.Identity)); err != nil {
		return err
	}
	if err := nodeconfig.Join(*p.Settings, p.Settings.Network.Network); err != nil {
		return err
	}
	return os.RemoveAll(at(layout.PKICache))
}

// removeUnusedSnapshots removes the snapshots of restores that were never committed, or that another has replaced.
func removeUnusedSnapshots(root string) error {
	order, err := etcd.OrderFormat.Load(filepath.Join(root, layout.RecoveryOrder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil // Any snapshot may be the one that the order names. The service "consensus" reports the error.
	}
	snapshots, _ := filepath.Glob(filepath.Join(root, layout.RecoveryData) + "*") // The pattern is well formed.
	for _, path := range snapshots {
		if path == filepath.Join(root, order.Snapshot) {
			continue
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
