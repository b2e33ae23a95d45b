package peerapi

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func (s *Server) answerSecrets(_ context.Context, call memberCall) (reply, error) {
	if !call.caller.Has(config.Controller) || !call.caller.InEtcd() {
		return reply{}, membership.Refuse(membership.Denied, "%s is not a controller", call.caller.Name)
	}
	secrets := s.Backend().ControllerSecrets
	if secrets == nil {
		return reply{}, reason.ControllerNotReady.New("that controller has not got the secrets itself yet")
	}
	return reply{Secrets: &secrets.Secrets}, nil
}

func (s *Server) answerSettings(ctx context.Context, call memberCall) (reply, error) {
	store := s.Backend().Config
	if store == nil {
		return reply{}, errNoQuorum
	}
	settings, err := store.Pull(ctx, call.caller, call.Report)
	return reply{Settings: settings}, err
}

func (s *Server) answerCredentials(_ context.Context, call memberCall) (reply, error) {
	m, address, backend := call.caller, call.conn.peerAddress(), s.Backend()
	if err := s.checkAddress(m.Name, address, backend.Names); err != nil {
		return reply{}, err
	}
	if backend.PKI == nil {
		return reply{}, reason.ControllerNotReady.New("that controller has not read the PKI yet")
	}
	addresses := append(s.Identity.NodeAddresses(m.Index, address), address)
	if ipv6, ok := s.certifiedIPv6(m.Name, backend.Names); ok {
		addresses = append(addresses, ipv6)
	}
	lifetime := backend.Names.CertificateLifetime
	grant, err := kubecerts.Sign(backend.PKI[pki.Kubernetes], m.Name, m.KeyID(), addresses, lifetime, call.Keys)
	return reply{Credentials: grant}, err
}

// checkAddress keeps a member from getting a certificate with which it could pose as another server.
func (s *Server) checkAddress(name string, address netip.Addr, names nodeconfig.Names) error {
	v := s.MemberCache.View()
	if own := v.Records[name]; own == nil || own.Address != address {
		return fmt.Errorf("the call came from %s, which %s has not announced as its address", address, name)
	}
	clusterRanges := slices.Concat(s.Identity.ServiceRanges(), s.Identity.ClusterPodRanges())
	taken := address.String() == names.VirtualIP ||
		slices.Contains(names.ExtraSANs, address.String()) ||
		ranges.Contain(clusterRanges, address)
	for other, record := range v.Records {
		if other != name && record.Address == address && v.Reaches(other) {
			taken = true
		}
	}
	if taken {
		return membership.RefuseAs(membership.Denied, reason.AddressInUse,
			"the address %s is in other use in the cluster", address)
	}
	return nil
}
