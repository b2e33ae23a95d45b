// Package identity is who a node is: its key, its name and its cluster.
//
// It is made once, from a seed, and kept on the state partition as one
// "keelson-identity" document, so that a power cut leaves all of it or none.
package identity

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"net/netip"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/pki"
)

var format = durable.Format[*Identity]{Name: "keelson-identity", Version: 1}

// nodeBits is the prefix length of one node's pod range.
const nodeBits = 24

// Identity is what a node keeps about itself.
type Identity struct {
	Name      string       `json:"name"`
	MachineID string       `json:"machineID"`
	Roles     []string     `json:"roles"`
	PodRange  netip.Prefix `json:"podRange"`
	// Credential is the node's key and its node API certificate, in PEM.
	Credential []byte `json:"credential"`

	Secret  string         `json:"secret"`
	Owner   seed.Owner     `json:"owner"`
	Cluster config.Cluster `json:"cluster"`

	ClusterKey pki.ClusterKey `json:"clusterKey"`
	// Authorities are those that etcd cannot start without.
	Authorities pki.Set `json:"authorities"`
}

// Found returns the identity of a new cluster's first node. s must be valid.
func Found(s seed.Seed) (*Identity, error) {
	machine := make([]byte, 16)
	rand.Read(machine)
	id := &Identity{
		MachineID: hex.EncodeToString(machine), Roles: []string{"controller", "worker"},
		Secret: s.Secret, Owner: s.Owner, Cluster: s.Cluster, ClusterKey: pki.NewClusterKey(),
	}
	id.Name = cmp.Or(s.Name, "keelson-"+id.MachineID[:6])
	id.PodRange = netip.PrefixFrom(id.ClusterPodRange().Addr(), nodeBits)
	var err error
	if id.Authorities, err = id.Authorities.With(id.ClusterKey, pki.Node, pki.Etcd); err != nil {
		return nil, err
	}
	authority, err := id.Authority(pki.Node)
	if err != nil {
		return nil, err
	}
	leaf, err := authority.Issue(pki.Request{Name: id.Name, Hosts: []string{client.ServerName, id.MemberName()}, Client: true})
	if err != nil {
		return nil, err
	}
	id.Credential, err = leaf.PEM()
	return id, err
}

// Authority unseals the node or the etcd authority.
func (id *Identity) Authority(name pki.Name) (*pki.Authority, error) {
	opened, err := pki.Set{name: id.Authorities[name]}.Open(id.ClusterKey)
	return opened[name], err
}

// MemberName is the host name by which etcd's peers know the node.
func (id *Identity) MemberName() string { return id.Name + layout.MemberDomain }

// ClusterPodRange holds every node's pods.
func (id *Identity) ClusterPodRange() netip.Prefix {
	return netip.MustParsePrefix(id.Cluster.Kubernetes.PodCIDRs[0])
}

// ServiceRange holds the Services.
func (id *Identity) ServiceRange() netip.Prefix {
	return netip.MustParsePrefix(id.Cluster.Kubernetes.ServiceCIDRs[0])
}
