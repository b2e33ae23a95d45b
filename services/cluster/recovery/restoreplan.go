package recovery

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// plan returns what the node is to hold after the restore of a backup. It reads and writes no file.
func (r Restore) plan(h backupfile.Header, c backup.Contents) (Plan, error) {
	c.Config.SetDefaults()
	if err := c.Config.Cluster.Validate(); err != nil {
		return Plan{}, err
	}
	old, err := pki.ParseCertificate(r.Identity.Credential)
	if err != nil {
		return Plan{}, err
	}
	ca, err := c.Secrets.CA(pki.Node)
	if err != nil {
		return Plan{}, err
	}
	// The node keeps its name and its key, and gets a certificate from the restored cluster.
	certificate, err := ca.IssueFor(identity.Request(r.Identity.Name), old.Key)
	if err != nil {
		return Plan{}, err
	}
	list, err := r.restoredList(h, c, ca, certificate)
	if err != nil {
		return Plan{}, err
	}
	credential, err := certificate.PEM()
	if err != nil {
		return Plan{}, err
	}
	self, epoch := list.Members[r.Identity.Name], list.RecoveryEpoch()

	id := *r.Identity
	id.Credential = credential
	id.Bootstrapped = false
	id.Index = self.Index
	id.Trust = ca.Bundle()
	id.Step = h.Step
	id.Owner = list.Owner(h.Owner)
	id.Cluster = c.Config.Cluster.Fixed()

	// The configuration's network and disks may be those of the machine that this one replaces. They get a trial later.
	settings := nodeconfig.Assign(c.Config, 0, nodeconfig.Recipient{Name: id.Name, Group: self.Group, Controller: true})
	settings.Network, settings.Disks = r.Settings.Network, r.Settings.Disks
	return Plan{
		ControllerSecrets: identity.ControllerSecrets{ID: self.EtcdID, Secrets: c.Secrets},
		MemberList:        list,
		// Each epoch's snapshot has a name of its own, since an earlier order may still name another.
		Order:    etcd.Order{RecoveryEpoch: epoch, Snapshot: fmt.Sprint(layout.RecoveryData, ".", epoch)},
		Identity: &id,
		Settings: &settings,
	}, nil
}

// restoredList returns the backup's list of members in a new recovery epoch. This node is etcd's only member, the user
// who asks is an admin, and whatever has been revoked since the backup stays revoked.
func (r Restore) restoredList(
	h backupfile.Header, c backup.Contents, ca *pki.CA, own pki.Certificate,
) (membership.List, error) {
	present := r.Node.MemberCache.View()
	epoch := membership.NextRecoveryEpoch(max(h.Revision, present.Revision), time.Now())
	self := membership.Member{
		Name:      r.Identity.Name,
		MachineID: r.Identity.MachineID,
		Key:       own.Certificate.RawSubjectPublicKeyInfo,
		EtcdID:    etcd.FirstEtcdID(r.Identity.Name, epoch),
	}
	revoked := revocation.Merge(ca, append(slices.Clone(r.Revocations), present.Keys.Revocations)...)
	saved := c.MemberList.WithRevocations(h.Owner.Admin, revoked)
	list, err := saved.Recovered(epoch, self, c.Config.Cluster.Kubernetes.PodCIDRs)
	if err != nil {
		return membership.List{}, err
	}
	list.Restored = true
	list.Keys.Users = list.WithAdmin(h.Owner.Admin, r.Admin)
	if present.Keys.WatchedTokens != nil { // The restore also ends the tokens that are newer than the backup.
		list.Keys.WatchedTokens = present.Keys.WatchedTokens
	}
	list.Keys.Revocations, err = list.Keys.Revocations.SignedBy(ca)
	if err != nil {
		return membership.List{}, err
	}
	// This node may know newer addresses than the backup does. A cache takes those whose signatures hold.
	cache := membership.NewCache(self.Name, own, list)
	if err := cache.Apply(membership.Update{Records: present.Whole().Records}); err != nil {
		return membership.List{}, err
	}
	return cache.View().List, nil
}
