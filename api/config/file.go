package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// A File is a whole configuration.
type File struct {
	Cluster Cluster `json:"cluster"`
	Nodes   []Node  `json:"nodes,omitempty"`
}

// Node is the document for one node.
type Node struct {
	// `keelson/v1`.
	APIVersion string `json:"apiVersion"`
	// `Node`.
	Kind string `json:"kind"`
	// The node's name.
	Name string `json:"name"`
	// Gives this name to the machine that has all of these, if its seed has no name.
	Match Machine `json:"match,omitzero"`
	// What the machine joins as, which its token must allow. For a member they must be the roles that it has.
	Roles []string `json:"roles,omitempty"`
	// One of the cluster's `groups`, in place of the token's.
	Group string `json:"group,omitempty"`
	// The Node's `spec.providerID`. Kubernetes takes it only while the Node has none.
	ProviderID string `json:"providerID,omitempty"`
	Settings
}

// Machine picks a machine.
type Machine struct {
	// The hardware address of any of its network cards.
	MAC string `json:"mac,omitempty"`
	// Its serial number in SMBIOS.
	Serial string `json:"serial,omitempty"`
	// Its UUID in SMBIOS.
	UUID string `json:"uuid,omitempty"`
}

// Hardware is what a machine says of itself.
type Hardware struct {
	MACs   []string `json:"macs,omitempty"`
	Serial string   `json:"serial,omitempty"`
	UUID   string   `json:"uuid,omitempty"`
	// Has is what it has of what a cluster can require.
	Has Require `json:"has,omitzero"`
}

// Claim returns the name that a machine is given, or "".
func (f *File) Claim(h Hardware) (string, error) {
	var names []string
	for _, n := range f.Nodes {
		m := n.Match
		if m != (Machine{}) && (m.MAC == "" || slices.Contains(h.MACs, m.MAC)) &&
			(m.Serial == "" || strings.EqualFold(m.Serial, h.Serial)) && (m.UUID == "" || strings.EqualFold(m.UUID, h.UUID)) {
			names = append(names, n.Name)
		}
	}
	if len(names) > 1 {
		return "", fmt.Errorf("several Node documents claim this machine: %s", strings.Join(names, ", "))
	}
	return strings.Join(names, ""), nil
}

// Node returns the named node's document, which is empty if there is none.
func (f *File) Node(name string) Node {
	if i := slices.IndexFunc(f.Nodes, func(n Node) bool { return n.Name == name }); i >= 0 {
		return f.Nodes[i]
	}
	return Node{}
}

// Settings returns what holds for a node: the cluster's settings, then its group's, then its own.
// Maps are merged key by key, and all else is replaced. group is the one from its token.
func (f *File) Settings(name, group string) Settings {
	c, own := f.Cluster, f.Node(name)
	if own.Group != "" {
		group = own.Group
	}
	var merged json.RawMessage
	for _, layer := range []Settings{{Kubelet: c.Kubernetes.Kubelet, Time: c.Time, Registries: c.Registries, Host: c.Host}, c.Groups[group], own.Settings} {
		merged = overlay(merged, encode(layer))
	}
	var s Settings
	_ = json.Unmarshal(merged, &s) // every part of it came from this type
	return s
}

func overlay(under, over json.RawMessage) json.RawMessage {
	var a, b Object
	if json.Unmarshal(under, &a) != nil || json.Unmarshal(over, &b) != nil || a == nil {
		return over
	}
	for key, value := range b {
		a[key] = overlay(a[key], value)
	}
	return encode(a)
}

func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // no type of this package can fail
	return data
}

// Clone returns a copy that shares nothing.
func (f *File) Clone() *File {
	clone := &File{}
	_ = json.Unmarshal(encode(f), clone) // it came from this type
	return clone
}

// SetDefaults fills in every field that is not set, and writes names and addresses in their usual way.
func (f *File) SetDefaults() {
	f.Cluster.SetDefaults()
	for i := range f.Nodes {
		n := &f.Nodes[i]
		n.APIVersion, n.Kind, n.Name, n.Group = APIVersion, "Node", strings.ToLower(n.Name), strings.ToLower(n.Group)
		n.Match.MAC, n.Match.UUID = usualMAC(n.Match.MAC), strings.ToLower(n.Match.UUID)
		if roles, err := ParseRoles(n.Roles); err == nil {
			n.Roles = roles
		}
		n.normalise()
	}
}

// Validate returns all faults of a configuration whose defaults are set. Stored configurations and seeds
// go through it, so it refuses nothing that a release has taken. [Parse] holds new files to further rules.
func (f *File) Validate() error { return collect(f.check) }

func (f *File) check(fault faults) {
	f.Cluster.check(fault.in("Cluster"))
	names, machines, addresses := map[string]bool{}, map[Machine]string{}, map[netip.Addr]string{}
	for i, n := range f.Nodes {
		fault := fault.in(nodePath(i))
		fault("name", CheckName(n.Name))
		if names[n.Name] {
			fault("name", fmt.Errorf("there is another Node document for %s", n.Name))
		}
		if other := machines[n.Match]; other != "" && n.Match != (Machine{}) {
			fault("match", fmt.Errorf("%s claims the same machine", other))
		}
		names[n.Name], machines[n.Match] = true, n.Name
		fault("match.mac", checkMAC(n.Match.MAC))
		if _, err := ParseRoles(n.Roles); len(n.Roles) > 0 {
			fault("roles", err)
		}
		if _, known := f.Cluster.Groups[n.Group]; !known && n.Group != "" {
			fault("group", unknown("group", n.Group, keys(f.Cluster.Groups)))
		}
		n.check(fault, &f.Cluster)
		n.Network.eachAddress(func(path string, p netip.Prefix) {
			if other, taken := addresses[p.Addr()]; taken {
				fault("network."+path, fmt.Errorf("%s has %s too", other, p.Addr()))
			}
			addresses[p.Addr()] = n.Name
			fault("network."+path, f.Cluster.Kubernetes.checkFree(p.Addr()))
		})
	}
}

func nodePath(i int) string { return fmt.Sprintf("Node[%d]", i) }

// Fixed returns the part of the configuration that cannot change once the cluster is founded. It holds no secret.
func (c *Cluster) Fixed() Cluster {
	k := c.Kubernetes
	fixed := Cluster{Name: c.Name, Slowdown: c.Slowdown, Kubernetes: Kubernetes{
		PodCIDRs:      k.PodCIDRs,
		ServiceCIDRs:  k.ServiceCIDRs,
		PodNetwork:    k.PodNetwork,
		Proxy:         k.Proxy,
		DNS:           k.DNS,
		ClusterDomain: k.ClusterDomain,
	}}
	fixed.SetDefaults()
	return fixed
}

// CheckChange reports what c changes of old, and may not. Both have their defaults set.
func (c *Cluster) CheckChange(old *Cluster) error {
	var errs []error
	same := func(path string, was, now json.RawMessage) {
		if string(was) != string(now) {
			errs = append(
				errs,
				fmt.Errorf("%s cannot change once the cluster is founded: it is %s, not %s", path, was, now),
			)
		}
	}
	a, b := old.Kubernetes, c.Kubernetes
	same("name", encode(old.Name), encode(c.Name))
	same("slowdown", encode(old.Slowdown), encode(c.Slowdown))
	same("kubernetes.podCIDRs", encode(a.PodCIDRs), encode(b.PodCIDRs))
	same("kubernetes.serviceCIDRs", encode(a.ServiceCIDRs), encode(b.ServiceCIDRs))
	same("kubernetes.podNetwork", encode(a.PodNetwork), encode(b.PodNetwork))
	same("kubernetes.proxy", encode(a.Proxy), encode(b.Proxy))
	same("kubernetes.dns", encode(a.DNS), encode(b.DNS))
	same("kubernetes.clusterDomain", encode(a.ClusterDomain), encode(b.ClusterDomain))
	if (a.Etcd == nil) != (b.Etcd == nil) {
		errs = append(
			errs,
			errors.New(
				"kubernetes.etcd cannot be added or dropped once the cluster is founded, since no object would move",
			),
		)
	}
	if (a.KMS == nil) != (b.KMS == nil) {
		errs = append(
			errs,
			errors.New(
				"kubernetes.kms cannot be added or dropped once the cluster is founded, since a controller could not read what the next one stores",
			),
		)
	}
	return errors.Join(errs...)
}
