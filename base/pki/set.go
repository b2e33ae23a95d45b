package pki

import (
	"fmt"
	"maps"
)

// Name identifies an authority.
type Name string

// The authorities.
const (
	Node           Name = "node"
	Etcd           Name = "etcd"
	Kubernetes     Name = "kubernetes"
	FrontProxy     Name = "front-proxy"
	ServiceAccount Name = "service-account"
)

// Names lists all authorities.
func Names() []Name { return []Name{Node, Etcd, Kubernetes, FrontProxy, ServiceAccount} }

// A PKI is a set of authorities that are ready to sign.
type PKI map[Name]*CA

// A Set is a PKI as it is stored.
type Set map[Name]Sealed

// With returns s, with a new authority for each of names that it lacks.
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
		if out[name], err = key.seal(name, a); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// Secrets are what a controller holds outside etcd, and a worker never gets.
type Secrets struct {
	ClusterKey ClusterKey `json:"clusterKey"`
	// OtherKey is the coming or the going one, during a rotation.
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

// CA unseals the node or the etcd authority.
func (s Secrets) CA(name Name) (*CA, error) {
	opened, err := Set{name: s.CAs[name]}.Open(s.Keys())
	return opened[name], err
}

// Open unseals the authorities.
func (s Set) Open(key Keyring) (PKI, error) {
	out := PKI{}
	for name, sealed := range s {
		a, err := key.open(name, sealed)
		if err != nil {
			return nil, fmt.Errorf("open the %s authority: %w", name, err)
		}
		out[name] = a
	}
	return out, nil
}
