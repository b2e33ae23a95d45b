// Package identity is who a node is: its key, its name and its cluster.
//
// It is made once, from a seed, and kept on the state partition as one
// "keelson-identity" document, so that a power cut leaves all of it or none.
// A node that has lost it never makes another: see [CheckBlank].
package identity

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/network/ranges"
)

// Identity is what a node keeps about itself. Only rotations change it: its certificates and Step, and Owner.
type Identity struct {
	Name         string `json:"name"`
	MachineID    string `json:"machineID"`
	Bootstrapped bool   `json:"founder,omitempty"`
	// Index numbers the node's part of the pod ranges.
	Index int `json:"slot"`
	// Credential is the node's key and its node API certificate, and Trust that API's authorities. Both are PEM.
	Credential []byte `json:"credential"`
	Trust      []byte `json:"trust"`
	// Step is the last step of the cluster's rotations that the node has taken.
	Step int64 `json:"step,omitempty"`

	Secret string     `json:"secret"`
	Owner  seed.Owner `json:"owner"`
	// Cluster is the part of the configuration that is fixed. Package settings has the rest.
	Cluster config.Cluster `json:"cluster"`
}

// A ControllerSecrets is what makes a node a controller. It is kept as a "keelson-seat"
// document for as long as the node has that place in etcd.
type ControllerSecrets struct {
	// ID says which place the data in etcd's folder belongs to.
	ID string `json:"id"`
	pki.Secrets
}

// BootstrapEtcdID is the ID of the place that a cluster begins with.
const BootstrapEtcdID = "founder"

var (
	format = atomicfile.Format[Identity]{Name: "keelson-identity", Version: 2}
	// ControllerSecretsFormat is the format of a seat.
	ControllerSecretsFormat = atomicfile.Format[ControllerSecrets]{Name: "keelson-seat", Version: 1}
)

// Load reads an identity.
func Load(path string) (*Identity, error) {
	id, err := format.Load(path)
	if err != nil {
		return nil, err
	}
	id.Cluster.SetDefaults()
	return &id, nil
}

// Save replaces the identity on disk.
func (id *Identity) Save(path string) error { return format.Save(path, *id) }

// Change edits the identity on disk. Of two services that do so at once, neither undoes the other's work.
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

// blank returns the part of an identity that a machine makes by itself.
func blank(s seed.Seed) *Identity {
	machine := make([]byte, 16)
	rand.Read(machine)
	id := &Identity{
		Name:      s.Name,
		MachineID: hex.EncodeToString(machine),
		Secret:    s.Secret,
		Owner:     s.Owner,
		Cluster:   s.Cluster.Fixed(),
	}
	if id.Name == "" {
		id.Name = "keelson-" + id.MachineID[:6]
	}
	return id
}

// Bootstrap returns the identity and the secrets of a new cluster's first node. s must be valid.
func Bootstrap(s seed.Seed) (*Identity, pki.Secrets, error) {
	id, secrets := blank(s), pki.Secrets{ClusterKey: pki.NewClusterKey()}
	var err error
	if secrets.CAs, err = secrets.CAs.With(secrets.Keys(), pki.Node, pki.Etcd); err != nil {
		return nil, secrets, err
	}
	authority, err := secrets.CA(pki.Node)
	if err != nil {
		return nil, secrets, err
	}
	leaf, err := authority.Issue(Request(id.Name))
	if err != nil {
		return nil, secrets, err
	}
	id.Bootstrapped, id.Trust = true, authority.Bundle()
	id.Credential, err = leaf.PEM()
	return id, secrets, err
}

// Request describes a member's node API certificate.
func Request(name string) pki.Request {
	return pki.Request{Name: name, Hosts: []string{client.ServerName, MemberName(name)}, Client: true}
}

// MemberName is the host name by which other members know a node.
func MemberName(name string) string { return name + layout.MemberDomain }

// ClusterPodRanges hold every node's pods.
func (id *Identity) ClusterPodRanges() []netip.Prefix {
	return ranges.Parse(id.Cluster.Kubernetes.PodCIDRs)
}

// PodRanges are this node's.
func (id *Identity) PodRanges() []netip.Prefix { return ranges.Parts(id.ClusterPodRanges(), id.Index) }

// ServiceRanges hold the Services.
func (id *Identity) ServiceRanges() []netip.Prefix {
	return ranges.Parse(id.Cluster.Kubernetes.ServiceCIDRs)
}

// NodeAddresses returns the addresses that Kubernetes knows a node by, in the
// order of the pod ranges. Nodes need no IPv6 of their LAN: for that family it
// is the gateway of the node's pods, which the pod network reaches.
func (id *Identity) NodeAddresses(slot int, primary netip.Addr) (addresses []netip.Addr) {
	for _, part := range ranges.Parts(id.ClusterPodRanges(), slot) {
		if part.Addr().Is4() {
			addresses = append(addresses, primary)
		} else {
			addresses = append(addresses, ranges.Gateway(part))
		}
	}
	return addresses
}
