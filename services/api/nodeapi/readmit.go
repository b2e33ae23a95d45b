package nodeapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/cluster/recovery"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/power"
)

// A readmission is three calls: PrepareReadmission on the node, ReadmitNode on a controller, and Readmit on the node.
// The node's new key is only in memory until the last has committed it, so no earlier copy of its disk has that key.

func (r recoveryServer) PrepareReadmission(
	_ context.Context, request *nodev1.PrepareReadmissionRequest,
) (*nodev1.PrepareReadmissionResponse, error) {
	self, cas, err := r.checkReturn(request.GetAuthorities(), request.GetAuthorityChain())
	if err != nil {
		return nil, err
	}
	made, err := pki.SelfSigned(identity.Request(self.Name))
	if err != nil {
		return nil, err
	}
	r.newKey.CompareAndSwap(nil, &made)
	key := r.newKey.Load().Certificate
	hardware := identity.Hardware()
	hardware.Platform, _ = r.api.Platform.Peek(r.service)
	if r.api.DiskKeys != nil {
		hardware.Has = r.api.DiskKeys.Keyring.Status().Has
	}
	applicant := &nodev1.Applicant{
		MachineId: self.MachineID,
		OsRelease: r.api.Release.OSRelease(),
		OldKey:    self.certificate.Certificate.RawSubjectPublicKeyInfo,
		NewKey:    key.RawSubjectPublicKeyInfo,
	}
	if m := r.memberList().Members[self.Name]; m != nil {
		applicant.Group = m.Group
	}
	applicant.Hardware, err = json.Marshal(hardware)
	if err != nil {
		return nil, err
	}
	r.api.Announce(layout.ConsoleNewKey + client.Fingerprint(key))
	view, _ := r.view() // without one it has no controller either
	return &nodev1.PrepareReadmissionResponse{Applicant: applicant, ShutOut: isShutOut(self, view, cas)}, nil
}

// checkReturn returns the node's identity and the cluster's CAs, if the node may go back to that cluster now.
func (r recoveryServer) checkReturn(bundle, chain []byte) (*member, *pki.CA, error) {
	self := r.self()
	if self == nil {
		return nil, nil, r.unavailable(identity.Name)
	}
	cas, err := self.ownCluster(bundle, chain)
	if err != nil {
		return nil, nil, err
	}
	return self, cas, r.checkNoTrial()
}

// ownCluster parses a cluster's CAs, and refuses those of any cluster but the node's.
func (m *member) ownCluster(bundle, chain []byte) (*pki.CA, error) {
	cas, err := pki.Trust(bundle)
	if err != nil {
		return nil, invalid(err)
	}
	bridges, err := pki.ParseCertificates(chain)
	if err != nil {
		return nil, invalid(err)
	}
	own, err := pki.ParseCertificates(m.Trust)
	if err != nil {
		return nil, err
	}
	if !pki.Related(slices.Concat(own, m.certificate.Chain), slices.Concat(cas.Trusted, bridges)) {
		return nil, refusal(errors.New("it has been a node of another cluster, and returns only to that one"))
	}
	return cas, nil
}

// isShutOut is false for a node that a controller accepts, and whose certificate is good in the cluster with these CAs.
// After a restore to before a rotation, a node may be connected and yet be ahead of its cluster.
func isShutOut(self *member, v membership.View, cas *pki.CA) bool {
	return v.Refused() != nil ||
		len(v.Presence) == 0 ||
		self.isRevokedIn(v.List) ||
		self.Step > v.Keys.Rotation.Step ||
		cas.Vouch(self.certificate.Certificate) != nil
}

func (c clusterServer) ReadmitNode(
	ctx context.Context, request *nodev1.ReadmitNodeRequest,
) (*nodev1.ReadmitNodeResponse, error) {
	store, err := c.memberStore()
	if err != nil {
		return nil, err
	}
	if err := c.checkGroup(ctx, request.GetGroup()); err != nil {
		return nil, err
	}
	configs, err := c.configStore()
	if err != nil {
		return nil, err
	}
	file, err := configs.InForce(ctx)
	if err != nil {
		return nil, toStatus(err)
	}
	view, err := c.view()
	if err != nil {
		return nil, err
	}
	controllers := controllerAddresses(view)
	if len(controllers) == 0 {
		return nil, c.unavailable(addressService)
	}
	readmission, err := toReadmission(request, file)
	if err != nil {
		return nil, err
	}
	readmission.By = c.caller(ctx).ID
	m, err := store.Readmit(ctx, readmission)
	if err != nil {
		return nil, toStatus(err)
	}
	graph.Log(c.service).Info("readmitted", "node", m.Name, "key", m.KeyID(), "roles", m.Roles)
	return &nodev1.ReadmitNodeResponse{Roles: m.Roles, Group: m.Group, Controllers: controllers}, nil
}

// toReadmission holds the machine to the configuration, as a join does.
func toReadmission(request *nodev1.ReadmitNodeRequest, file *config.File) (membership.Readmission, error) {
	name, applicant := request.GetName(), request.GetApplicant()
	var hardware config.Hardware
	if err := json.Unmarshal(applicant.GetHardware(), &hardware); err != nil {
		return membership.Readmission{}, invalid(fmt.Errorf("read the machine's hardware: %w", err))
	}
	if err := peerapi.CheckMachine(file, name, hardware); err != nil {
		return membership.Readmission{}, toStatus(err)
	}
	r := membership.Readmission{
		Name:       name,
		MachineID:  applicant.GetMachineId(),
		OldKey:     applicant.GetOldKey(),
		NewKey:     applicant.GetNewKey(),
		Roles:      request.GetRoles(),
		Group:      request.GetGroup(),
		UsualRoles: file.Node(name).Roles,
		Compared:   request.GetCompared(),
		Platform:   hardware.Platform,
		Settings:   file.Cluster.Kubernetes,
	}
	if text := applicant.GetOsRelease(); len(text) > 0 {
		var err error
		if r.Release, err = release.Parse(text); err != nil {
			return membership.Readmission{}, invalid(fmt.Errorf("read the machine's version: %w", err))
		}
	}
	if _, known := file.Cluster.Groups[applicant.GetGroup()]; known {
		r.UsualGroup = applicant.GetGroup()
	}
	return r, nil
}

func (r recoveryServer) Readmit(ctx context.Context, request *nodev1.ReadmitRequest) (*nodev1.ReadmitResponse, error) {
	key := r.newKey.Load()
	if request.GetBootId() != r.api.BootID || key == nil {
		return nil, invalid(reason.WrongBootID.New("the node has restarted since it made its key"))
	}
	self, cas, err := r.checkReturn(request.GetAuthorities(), request.GetAuthorityChain())
	if err != nil {
		return nil, err
	}
	addresses, err := parseLocations(request.GetControllers())
	if err != nil {
		return nil, invalid(err)
	}
	var controllers []netip.AddrPort
	for _, address := range addresses {
		controllers = append(controllers, netip.AddrPortFrom(address, layout.PeerPort))
	}
	settings, ok := r.settingsForRestore()
	if !ok {
		return nil, r.unavailable(settingsService)
	}
	call := peerapi.Return{Identity: *self.Identity, MemberList: r.memberList(), Key: *key, CAs: cas}
	err = r.recoverOnce(func() error {
		a, err := call.Ask(ctx, controllers)
		if err != nil {
			return err
		}
		a.Settings.Network = settings.Network // These have reached the cluster. The configuration's get a trial later.
		return recovery.Readmission{Identity: a.Identity, MemberList: a.MemberList, Settings: a.Settings}.Commit()
	})
	if err != nil {
		return nil, err
	}
	r.api.Power.Ask(power.Reboot)
	return &nodev1.ReadmitResponse{}, nil
}
