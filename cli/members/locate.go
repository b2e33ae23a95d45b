package members

import (
	"context"
	"net/netip"
	"slices"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/state"
)

// maxLocateAddresses is how many addresses one LocateRequest may have.
const maxLocateAddresses = 16

// Locate tells the nodes at some addresses where the others are, for when all addresses have changed at once. It also
// tells the home, which may know none of the new addresses either.
func Locate(ctx context.Context, cluster conn.Cluster, addresses []string) error {
	var sessions []*conn.Session
	var all []string
	for _, address := range addresses {
		s, err := cluster.Dial(ctx, conn.NodeAt("", address))
		if err != nil {
			return conn.Named(address, err)
		}
		defer s.Close()
		s.Node.Name = s.LastStatus.GetName()
		sessions = append(sessions, s)
		all = append(all, ipv4Addresses(s.LastStatus)...)
	}
	for _, s := range sessions {
		for batch := range slices.Chunk(all, maxLocateAddresses) {
			if _, err := s.Locate(ctx, &nodev1.LocateRequest{Addresses: batch}); err != nil {
				return conn.Named(s.Node.Name, err)
			}
		}
		cluster.UI.Progress(s.Node.Name + ": found at " + s.Node.NodeAPI)
	}
	return cluster.Home.Edit(func(known *state.Cluster) {
		for _, s := range sessions {
			moveNode(known, s.Node)
		}
	})
}

func ipv4Addresses(status *nodev1.StatusResponse) []string {
	var addresses []string
	for _, text := range status.GetAddresses() {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
			addresses = append(addresses, prefix.Addr().String())
		}
	}
	return addresses
}

// moveNode records a node's new addresses, and keeps its secret.
func moveNode(known *state.Cluster, node state.Node) {
	if old := known.Node(node.Name); old.NodeAPI != node.NodeAPI {
		node.Secret = old.Secret
		known.Put(node)
	}
}
