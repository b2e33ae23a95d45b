package kubecerts

import (
	"context"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/keelson-os/keelson/base/pki"
)

// NodeAddresses are those that Kubernetes knows the node by, in the order of the pod ranges. The kubelet's certificate
// names them all.
type NodeAddresses []netip.Addr

// advertisementPatience is about how long a router's advertisement takes to become an address. Waiting for it spares
// most boots a restart of Kubernetes.
const advertisementPatience = 3 * time.Second

// ipv6 returns the machine's address, which is invalid if the node is to go by none.
func (s Issuer[S]) ipv6(ctx context.Context) netip.Addr {
	network, _ := s.Network.Peek(ctx)
	return s.Identity.Get(ctx).UsableIPv6(network.IPv6)
}

func (s Issuer[S]) awaitIPv6(ctx context.Context) {
	if !s.Identity.Get(ctx).DualStack() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, advertisementPatience)
	defer cancel()
	for range s.Network.Watch(ctx) {
		if s.ipv6(ctx).IsValid() {
			return
		}
	}
}

// nodeAddresses puts the machine's IPv6 address in the place of the pods' gateway, if the certificate names it.
// A controller of the first release leaves it out, as does one that has not heard of it yet.
func (s Issuer[S]) nodeAddresses(ctx context.Context, dir Dir, ipv6 netip.Addr) NodeAddresses {
	id := s.Identity.Get(ctx)
	all := id.NodeAddresses(id.Index, s.Address.Get(ctx))
	if ipv6.IsValid() && dir.names(ipv6) {
		all[slices.IndexFunc(all, netip.Addr.Is6)] = ipv6
	}
	return all
}

// names reports whether the kubelet's serving certificate is good for an address.
func (d Dir) names(address netip.Addr) bool {
	data, err := os.ReadFile(d.Certificate(KubeletServing))
	if err != nil {
		return false
	}
	parsed, err := pki.ParseCertificate(data)
	return err == nil && parsed.Certificate.VerifyHostname(address.String()) == nil
}
