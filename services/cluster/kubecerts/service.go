package kubecerts

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// Issuer is the service "credentials", which issues the node's certificates for Kubernetes and renews them.
type Issuer[S Signer] struct {
	Identity *graph.Value[*identity.Identity]
	Roles    *graph.Value[membership.Roles]
	Address  *graph.Value[netip.Addr]
	// Epoch changes when the clock takes a large step.
	Epoch             graph.Key
	Network           *graph.Value[uplink.State]
	Names             *graph.Value[nodeconfig.Names]
	PKI               *graph.Value[pki.PKI]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	Signer            *graph.Value[S]
	Dir               *graph.Value[Dir]
	Addresses         *graph.Value[NodeAddresses]
}

// Service declares the service for the graph. The service writes to dir, and removes it when it stops.
func (s Issuer[S]) Service(dir Dir) graph.Service {
	return graph.Service{
		Name:        "credentials",
		Description: "Issues and renews the certificates of Kubernetes' components",
		Reason:      reason.CertificatesNotIssued,
		Needs:       graph.Keys(s.Identity, s.Roles, s.Address, s.Epoch),
		Watches:     graph.Keys(s.Network, s.Names, s.PKI, s.ControllerSecrets, s.Signer),
		Provides:    graph.Keys(s.Dir, s.Addresses),
		Run:         func(ctx context.Context) error { return s.run(ctx, dir) },
	}
}

func (s Issuer[S]) run(ctx context.Context, dir Dir) error {
	defer os.RemoveAll(string(dir))
	var provided NodeAddresses
	uncertified := retry.Backoff{First: time.Second, Max: time.Hour}
	for first := true; ctx.Err() == nil; first = false {
		names, err := s.Names.Wait(ctx)
		if err != nil {
			return err
		}
		s.awaitIPv6(ctx)
		ipv6 := s.ipv6(ctx)
		// The old certificates are still good, so a renewal that fails stops nothing.
		addresses, err := graph.Persist(ctx, func() ([]netip.Addr, error) { return s.write(ctx, dir, names) })
		if err != nil {
			return err
		}
		if own := s.nodeAddresses(ctx, dir, ipv6); !slices.Equal(own, provided) {
			provided = own
			s.Addresses.Provide(ctx, own)
		}
		if first {
			s.Dir.Provide(ctx, dir)
		}
		due := renewalDue(names.CertificateLifetime)
		if ipv6.IsValid() && !slices.Contains(provided, ipv6) {
			due = min(due, uncertified.Next())
		} else {
			uncertified.Reset()
		}
		s.awaitRenewal(ctx, due, ipv6, addresses, names)
	}
	return nil
}

func (s Issuer[S]) addresses(ctx context.Context) []netip.Addr {
	id := s.Identity.Get(ctx)
	all := append(id.NodeAddresses(id.Index, s.Address.Get(ctx)), s.Address.Get(ctx))
	network, _ := s.Network.Peek(ctx)
	for _, p := range network.Addresses {
		all = append(all, p.Addr())
	}
	return all
}

// write issues all certificates, and returns the addresses that it has put in them.
func (s Issuer[S]) write(ctx context.Context, dir Dir, names nodeconfig.Names) ([]netip.Addr, error) {
	addresses := s.addresses(ctx)
	if !s.Roles.Get(ctx).ControlPlane {
		signer, err := s.Signer.Wait(ctx)
		if err != nil {
			return nil, err
		}
		return addresses, dir.Fetch(ctx, signer)
	}
	cas, err := s.PKI.Wait(ctx)
	if err != nil {
		return nil, err
	}
	secrets, err := s.ControllerSecrets.Wait(ctx)
	if err != nil {
		return nil, err
	}
	if err := dir.Issue(cas, s.Identity.Get(ctx), names, addresses...); err != nil {
		return nil, err
	}
	return addresses, dir.WriteSecretsKeys(secrets.Keys())
}

// renewalDue returns between a quarter and a third of the certificates' life. The jitter keeps nodes that booted
// together from asking together.
func renewalDue(lifetime time.Duration) time.Duration { return lifetime/4 + rand.N(lifetime/12+1) }

// awaitRenewal returns when that is due, or when an address or a name in the certificates has changed.
func (s Issuer[S]) awaitRenewal(
	ctx context.Context, due time.Duration, ipv6 netip.Addr, addresses []netip.Addr, names nodeconfig.Names,
) {
	untilDue, cancel := context.WithTimeout(ctx, due)
	defer cancel()
	for range graph.Changes(untilDue, s.Network, s.Names) {
		current, _ := s.Names.Peek(ctx)
		if ipv6 != s.ipv6(ctx) || !slices.Equal(addresses, s.addresses(ctx)) || !reflect.DeepEqual(current, names) {
			return
		}
	}
}
