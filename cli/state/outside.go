package state

import (
	"net/netip"
	"slices"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// A Reach says what kind of address a home has for a node.
type Reach string

// The kinds of address.
const (
	// Inside is an address of the node's own network, where the other members are in reach too.
	Inside Reach = ""
	// External is the address that the node reports as its external one. The home follows it when that changes.
	External Reach = "external"
	// Translated is any other address that leads to the node. Only the user changes it.
	Translated Reach = "translated"
)

// ReachAt returns the kind of an address at which a node has given its status.
func ReachAt(address netip.Addr, status *nodev1.StatusResponse) Reach {
	external := status.GetExternalAddress()
	inSubnet := func(text string) bool {
		prefix, err := netip.ParsePrefix(text)
		return err == nil && prefix.Contains(address)
	}
	switch {
	case address.String() == external:
		return External
	case address.Is6() && external != "":
		return Translated
	case address.Is6(), len(status.GetAddresses()) == 0, slices.ContainsFunc(status.GetAddresses(), inSubnet):
		return Inside // The status lacks the addresses that a node has from routers' advertisements.
	default:
		return Translated
	}
}

// HasEndpoint reports whether the home knows of a load balancer in front of the controllers.
func (c Cluster) HasEndpoint() bool { return c.Endpoint.NodeAPI != "" }

// IsEndpoint reports whether a node stands for whichever controller answers at the endpoint.
func (c Cluster) IsEndpoint(node Node) bool { return c.HasEndpoint() && node == c.Endpoint }

// Entrances returns the places at which to try the cluster, in order. The endpoint comes after the first few nodes, so
// that addresses which are out of reach or long gone delay a command little.
func (c Cluster) Entrances() []Node {
	if !c.HasEndpoint() {
		return c.Nodes
	}
	const nodesFirst = 2
	return slices.Insert(slices.Clone(c.Nodes), min(len(c.Nodes), nodesFirst), c.Endpoint)
}

// NoteAnswer records what a member's status shows, which it has given at node, an address of that kind.
func (c *Cluster) NoteAnswer(node Node, reach Reach, status *nodev1.StatusResponse) (changed bool) {
	if known := c.Node(status.GetName()); known.NodeAPI == node.NodeAPI && known.Reach != reach {
		// A node that has just started may not know its external address yet.
		if known.Reach != External || status.GetExternalAddress() != "" {
			known.Reach, changed = reach, true
			c.Put(known)
		}
	}
	// Only a working controller is sure to have the configuration in force.
	if !status.GetServing() || status.GetRecoveryEpoch() < c.Epoch {
		return changed
	}
	var endpoint Node
	var epoch int64
	if host := status.GetEndpoint(); host != "" {
		endpoint, epoch = Node{}.At(host), status.GetRecoveryEpoch()
	}
	changed = changed || endpoint != c.Endpoint || epoch != c.Epoch
	c.Endpoint, c.Epoch = endpoint, epoch
	return changed
}

// LearnOutside is [Cluster.Learn] for a home that is outside the nodes' network. It takes only external addresses:
// the others are out of its reach, and may be somebody else's where it is.
func (c *Cluster) LearnOutside(members []*nodev1.Member) (changed bool) {
	isVoter := func(m *nodev1.Member) bool { return m.GetEtcd() == "voter" }
	for _, m := range members {
		known := c.Node(m.GetName())
		// A first node may have been adopted through the balancer, which now leads to others too.
		hasPeers := slices.ContainsFunc(members, func(o *nodev1.Member) bool { return o != m && isVoter(o) })
		if hasPeers && c.HasEndpoint() && known.NodeAPI == c.Endpoint.NodeAPI {
			c.Drop(known.Name)
			known, changed = Node{Name: known.Name, Secret: known.Secret}, true
		}
		external := m.GetExternalAddress()
		if external == "" {
			continue
		}
		if known.NodeAPI == "" && isVoter(m) || known.Reach == External && known.movedTo(external) {
			known = known.At(external)
			known.Reach, changed = External, true
			c.Put(known)
		}
	}
	return c.learnWorkers(members, (*nodev1.Member).GetExternalAddress) || changed
}
