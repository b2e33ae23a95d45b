// Package identity is who a node is: its key, its name and its cluster.
//
// It is made once, from a seed, and kept on the state partition as one
// "keelson-identity" document, so that a power cut leaves all of it or none.
// A node that has lost it never makes another: see [CheckBlank].
package identity

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/network/ranges"
)

// Identity is what a node keeps about itself. A rotation of the CAs changes its certificates and Step, and one of the
// owner's keys changes Owner. The rest stays, except for a secret that is exposed.
type Identity struct {
	Name      string `json:"name"`
	MachineID string `json:"machineID"`
	// Bootstrapped says that the cluster began with this node.
	Bootstrapped bool `json:"founder,omitempty"`
	// Index numbers the node's part of the pod ranges.
	Index int `json:"slot"`
	// Credential is the node's key and its node API certificate, and Trust that API's CAs. Both are PEM.
	Credential []byte `json:"credential"`
	Trust      []byte `json:"trust"`
	// Step is the last step of the cluster's CA rotations that the node has taken.
	Step int64 `json:"step,omitempty"`

	// Secret is the seed's, with which the node and its owner prove themselves to each other at first contact.
	Secret string `json:"secret"`
	// SecretExposed says that Secret is erased once the node has an owner: see [seed.Seed.Exposed].
	SecretExposed bool `json:"secretExposed,omitempty"`

	Owner seed.Owner `json:"owner"`
	// Cluster is the part of the configuration that is fixed. Package nodeconfig has the rest.
	Cluster config.Cluster `json:"cluster"`
}

// ControllerSecrets are what makes a node a controller. They are stored as a "keelson-seat" document for as long as the
// node is a member of etcd.
type ControllerSecrets struct {
	// ID says which membership in etcd the data in etcd's directory belongs to.
	ID string `json:"id"`
	pki.Secrets
}

// BootstrapEtcdID is the [ControllerSecrets.ID] of the controller that a cluster begins with.
const BootstrapEtcdID = "founder"

var (
	format = atomicfile.Format[Identity]{Name: "keelson-identity", Version: 2}
	// ControllerSecretsFormat reads and writes a controller's secrets.
	ControllerSecretsFormat = atomicfile.Format[ControllerSecrets]{Name: "keelson-seat", Version: 1}
)

// Load reads an identity.
func Load(path string) (*Identity, error) {
	id, err := format.Load(path)
	if errors.Is(err, atomicfile.ErrDamaged) {
		return nil, reason.IdentityDamaged.Wrap(err)
	}
	if err != nil {
		return nil, err
	}
	id.Cluster.SetDefaults()
	return &id, nil
}

// Save replaces the identity on disk.
func (id *Identity) Save(path string) error { return format.Save(path, *id) }

// Change edits the identity on disk, under a lock. Of two services that do so at once, neither undoes the other's work.
func Change(path string, edit func(*Identity)) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", dir.Name(), err)
	}
	id, err := Load(path)
	if err != nil {
		return err
	}
	edit(id)
	return id.Save(path)
}

// newIdentity returns the part of an identity that a machine makes by itself, from its seed.
func newIdentity(s seed.Seed) *Identity {
	machine := make([]byte, 16)
	rand.Read(machine)
	id := &Identity{
		Name:      s.Name,
		MachineID: hex.EncodeToString(machine),
		Secret:    s.ContactSecret(),
		Owner:     s.Owner,
		Cluster:   s.Cluster.Fixed(),
	}
	if id.Name == "" {
		id.Name = "keelson-" + id.MachineID[:6]
	}
	return id
}

// Bootstrap returns the identity and the secrets of a new cluster's first node. The seed must be valid.
func Bootstrap(s seed.Seed) (*Identity, pki.Secrets, error) {
	secrets := pki.Secrets{ClusterKey: pki.NewClusterKey()}
	cas, err := secrets.CAs.With(secrets.Keys(), pki.Node, pki.Etcd)
	if err != nil {
		return nil, secrets, err
	}
	secrets.CAs = cas
	nodeCA, err := secrets.CA(pki.Node)
	if err != nil {
		return nil, secrets, err
	}
	id := newIdentity(s)
	certificate, err := nodeCA.Issue(Request(id.Name))
	if err != nil {
		return nil, secrets, err
	}
	id.Bootstrapped, id.SecretExposed = true, s.Exposed
	id.Trust = nodeCA.Bundle()
	id.Credential, err = certificate.PEM()
	return id, secrets, err
}

// Request describes a member's node API certificate.
func Request(name string) pki.Request {
	return pki.Request{Name: name, Hosts: []string{client.ServerName, MemberName(name)}, Client: true}
}

// MemberName is the host name by which other members know a node.
func MemberName(name string) string { return name + layout.MemberDomain }

// ClusterPodRanges returns the ranges that contain every node's pods.
func (id *Identity) ClusterPodRanges() []netip.Prefix {
	return ranges.Parse(id.Cluster.Kubernetes.PodCIDRs)
}

// PodRanges returns this node's parts of those ranges.
func (id *Identity) PodRanges() []netip.Prefix { return ranges.Parts(id.ClusterPodRanges(), id.Index) }

// ServiceRanges returns the ranges that contain the addresses of Services.
func (id *Identity) ServiceRanges() []netip.Prefix {
	return ranges.Parse(id.Cluster.Kubernetes.ServiceCIDRs)
}

// NodeAddresses returns addresses that the node with that index always has, in the order of the pod ranges. For IPv6
// it is the gateway of the node's pods, which the pod network reaches, so nodes need no IPv6 on their LAN.
func (id *Identity) NodeAddresses(index int, primary netip.Addr) (addresses []netip.Addr) {
	for _, part := range ranges.Parts(id.ClusterPodRanges(), index) {
		if part.Addr().Is4() {
			addresses = append(addresses, primary)
		} else {
			addresses = append(addresses, ranges.Gateway(part))
		}
	}
	return addresses
}
