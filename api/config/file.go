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
	// The machine that has all of these gets this name, unless its seed gives it one.
	Match Machine `json:"match,omitzero"`
	// The roles that the machine joins with, which its token must allow.
	// For a node that has joined, they must be the roles that it has.
	Roles []string `json:"roles,omitempty"`
	// One of the cluster's `groups`, in place of the token's.
	Group string `json:"group,omitempty"`
	// The Node's `spec.providerID`, in place of the platform's. Kubernetes takes it only while the Node has none.
	ProviderID string `json:"providerID,omitempty"`
	// Up to 64 addresses that the Node lists as `ExternalIP`, in place of the platform's; `[]` means none.
	ExternalAddresses []string `json:"externalAddresses,omitzero"`
	Settings
}

// Machine picks a machine.
type Machine struct {
	// The hardware address of any of its NICs.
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
	// Platform is empty on bare metal, and from a release that detects none.
	Platform Platform `json:"platform,omitempty"`
	// Has says which of the things that a cluster can require the machine has.
	Has Require `json:"has,omitzero"`
}

// Claim returns the name that a machine is given, or "".
func (f *File) Claim(h Hardware) (string, error) {
	var names []string
	for _, n := range f.Nodes {
		if n.Match.picks(h) {
			names = append(names, n.Name)
		}
	}
	switch len(names) {
	case 0:
		return "", nil
	case 1:
		return names[0], nil
	default:
		return "", fmt.Errorf("several Node documents claim this machine: %s", strings.Join(names, ", "))
	}
}

// picks reports whether the hardware has all that m names. An empty Machine picks none.
func (m Machine) picks(h Hardware) bool {
	return m != (Machine{}) &&
		(m.MAC == "" || slices.Contains(h.MACs, m.MAC)) &&
		(m.Serial == "" || strings.EqualFold(m.Serial, h.Serial)) &&
		(m.UUID == "" || strings.EqualFold(m.UUID, h.UUID))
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
	own := f.Node(name)
	if own.Group != "" {
		group = own.Group
	}
	var merged json.RawMessage
	for _, layer := range []Settings{f.Cluster.settings(), f.Cluster.Groups[group], own.Settings} {
		merged = overlay(merged, toJSON(layer))
	}
	var s Settings
	_ = json.Unmarshal(merged, &s) // every part of it came from this type
	return s
}

// overlay merges two JSON objects key by key. If either is no object, over replaces under.
func overlay(under, over json.RawMessage) json.RawMessage {
	var merged, changes Object
	if json.Unmarshal(under, &merged) != nil || json.Unmarshal(over, &changes) != nil || merged == nil {
		return over
	}
	for key, value := range changes {
		merged[key] = overlay(merged[key], value)
	}
	return toJSON(merged)
}

func toJSON[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // no type of this package can fail
	return data
}

// Clone returns a copy that shares nothing.
func (f *File) Clone() *File {
	clone := &File{}
	_ = json.Unmarshal(toJSON(f), clone) // it came from this type
	return clone
}

// SetDefaults fills in every field that is not set, and writes names and addresses in their usual way.
func (f *File) SetDefaults() {
	f.Cluster.SetDefaults()
	for i := range f.Nodes {
		n := &f.Nodes[i]
		n.APIVersion = APIVersion
		n.Kind = "Node"
		n.Name = strings.ToLower(n.Name)
		n.Group = strings.ToLower(n.Group)
		n.Match.MAC = canonicalMAC(n.Match.MAC)
		n.Match.UUID = strings.ToLower(n.Match.UUID)
		if roles, err := ParseRoles(n.Roles); err == nil {
			n.Roles = roles
		}
		n.normalise()
	}
}

// Validate returns all faults of a configuration whose defaults are set. Stored configurations and seeds
// go through it, so it refuses nothing that a release has taken. [Parse] holds new files to further rules.
func (f *File) Validate() error {
	return collectFaults(func(fault faultFunc) {
		f.check(fault)
		checkResolved(fault.in("Cluster"), f.Cluster.Addons)
	})
}

func (f *File) check(fault faultFunc) {
	f.Cluster.check(fault.in("Cluster"))
	names := map[string]bool{}
	// These two say which node has each.
	machines := map[Machine]string{}
	addresses := map[netip.Addr]string{}
	for i, n := range f.Nodes {
		fault := fault.in(nodePath(i))
		fault("name", CheckName(n.Name))
		if names[n.Name] {
			fault("name", fmt.Errorf("there is another Node document for %s", n.Name))
		}
		if other := machines[n.Match]; other != "" && n.Match != (Machine{}) {
			fault("match", fmt.Errorf("%s claims the same machine", other))
		}
		names[n.Name] = true
		machines[n.Match] = n.Name
		fault("match.mac", checkMAC(n.Match.MAC))
		if len(n.Roles) > 0 {
			_, err := ParseRoles(n.Roles)
			fault("roles", err)
		}
		if _, known := f.Cluster.Groups[n.Group]; !known && n.Group != "" {
			fault("group", unknownName("group", n.Group, sortedKeys(f.Cluster.Groups)))
		}
		checkExternalAddresses(fault, n.ExternalAddresses)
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

// Fixed returns the part of the configuration that cannot change once the cluster exists. It holds no secret.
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
	const fixed = "once the cluster exists"
	var errs []error
	same := func(path string, was, now json.RawMessage) {
		if string(was) != string(now) {
			errs = append(errs, fmt.Errorf("%s cannot change %s: it is %s, not %s", path, fixed, was, now))
		}
	}
	was, now := old.Kubernetes, c.Kubernetes
	same("name", toJSON(old.Name), toJSON(c.Name))
	same("slowdown", toJSON(old.Slowdown), toJSON(c.Slowdown))
	same("kubernetes.podCIDRs", toJSON(was.PodCIDRs), toJSON(now.PodCIDRs))
	same("kubernetes.serviceCIDRs", toJSON(was.ServiceCIDRs), toJSON(now.ServiceCIDRs))
	same("kubernetes.podNetwork", toJSON(was.PodNetwork), toJSON(now.PodNetwork))
	same("kubernetes.proxy", toJSON(was.Proxy), toJSON(now.Proxy))
	same("kubernetes.dns", toJSON(was.DNS), toJSON(now.DNS))
	same("kubernetes.clusterDomain", toJSON(was.ClusterDomain), toJSON(now.ClusterDomain))
	const addedOrDropped = "%s cannot be added or dropped " + fixed + ", since %s"
	if (was.Etcd == nil) != (now.Etcd == nil) {
		errs = append(errs, fmt.Errorf(addedOrDropped, "kubernetes.etcd", "no object would move"))
	}
	if (was.KMS == nil) != (now.KMS == nil) {
		const why = "a controller could not read what the next one stores"
		errs = append(errs, fmt.Errorf(addedOrDropped, "kubernetes.kms", why))
	}
	if err := now.checkEncryptionChange(&was); err != nil {
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
