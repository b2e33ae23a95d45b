package pki

import (
	"fmt"
	"maps"
	"time"
)

// Name identifies a CA.
type Name string

// The names of the CAs.
const (
	Node           Name = "node"
	Etcd           Name = "etcd"
	Kubernetes     Name = "kubernetes"
	FrontProxy     Name = "front-proxy"
	ServiceAccount Name = "service-account"
)

// Names lists all CAs.
func Names() []Name { return []Name{Node, Etcd, Kubernetes, FrontProxy, ServiceAccount} }

// A PKI is a set of CAs that are ready to sign.
type PKI map[Name]*CA

// A Set is a PKI as it is stored.
type Set map[Name]Sealed

// With returns s, with a new CA for each of names that it lacks.
func (s Set) With(key Keyring, names ...Name) (Set, error) {
	out := Set{}
	maps.Copy(out, s)
	for _, name := range names {
		if _, ok := out[name]; ok {
			continue
		}
		a, err := NewCA(string(name))
		if err != nil {
			return nil, err
		}
		sealed, err := key.seal(name, a)
		if err != nil {
			return nil, err
		}
		if name == ServiceAccount {
			sealed.RS256.Since = time.Unix(0, 0).UTC()
		}
		out[name] = sealed
	}
	return out, nil
}

// Secrets are what a controller holds outside etcd, and a worker never gets.
type Secrets struct {
	ClusterKey ClusterKey `json:"clusterKey"`
	// OtherKey is the next or the previous cluster key, during a rotation.
	OtherKey ClusterKey `json:"otherKey,omitempty"`
	// CAs are those that etcd cannot start without.
	CAs Set `json:"authorities"`
}

// Keys returns the cluster key, and any other.
func (s Secrets) Keys() Keyring {
	if s.OtherKey == nil {
		return Keyring{s.ClusterKey}
	}
	return Keyring{s.ClusterKey, s.OtherKey}
}

// CA unseals the node or the etcd CA.
func (s Secrets) CA(name Name) (*CA, error) {
	opened, err := Set{name: s.CAs[name]}.Open(s.Keys())
	return opened[name], err
}

// Open unseals the CAs.
func (s Set) Open(key Keyring) (PKI, error) {
	out := PKI{}
	for name, sealed := range s {
		a, err := key.open(name, sealed)
		if err != nil {
			return nil, fmt.Errorf("open the %s CA: %w", name, err)
		}
		out[name] = a
	}
	return out, nil
}
