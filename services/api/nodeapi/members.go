package nodeapi

import (
	"context"
	"fmt"
	"net/netip"

	"google.golang.org/grpc/codes"

	"github.com/keelson-os/keelson/api/config"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// maxLocations bounds the addresses of one call to Locate.
const maxLocations = 16

// memberStore returns the cluster's membership in etcd. Only a controller that is part of a quorum has it.
func (c clusterServer) memberStore() (*membership.Store, error) {
	store, ok := c.api.Store.Peek(c.service)
	if !ok {
		return nil, c.unavailable(reconcilerService)
	}
	return store, nil
}

func (s *server) ListNodes(context.Context, *nodev1.ListNodesRequest) (*nodev1.ListNodesResponse, error) {
	view, err := s.view()
	if err != nil {
		return nil, err
	}
	if err := view.Refused(); err != nil {
		return nil, withStatus(codes.FailedPrecondition, err)
	}
	podRanges := s.self().ClusterPodRanges()
	hasVirtualIP := s.assignment().Names.VirtualIP != ""
	reply := &nodev1.ListNodesResponse{}
	for _, m := range view.Where(func(*membership.Member) bool { return true }) {
		row := &nodev1.Member{
			Name:           m.Name,
			MachineId:      m.MachineID,
			Roles:          m.Roles,
			Group:          m.Group,
			PodRanges:      ranges.Strings(ranges.Parts(podRanges, m.Index)),
			Leaving:        m.Leaving,
			Connected:      view.Reaches(m.Name),
			Etcd:           placeInEtcd(m),
			EtcdLeader:     m.Name == view.Leader,
			HoldsVirtualIp: hasVirtualIP && m.Name == view.Active,
		}
		row.ExternalAddress = externalAddress(view, m.Name)
		if record := view.Records[m.Name]; record != nil {
			row.Address = record.Address.String()
		}
		reply.Members = append(reply.Members, row)
	}
	return reply, nil
}

func placeInEtcd(m *membership.Member) string {
	switch {
	case m.Voter:
		return "voter"
	case m.InEtcd():
		return "learner"
	case m.Has(config.Controller):
		return "queued"
	default:
		return ""
	}
}

func (s *server) Locate(_ context.Context, request *nodev1.LocateRequest) (*nodev1.LocateResponse, error) {
	node, ok := s.api.Peers.Peek(s.service)
	if !ok {
		return nil, s.unavailable(peersService)
	}
	addresses, err := parseLocations(request.GetAddresses())
	if err != nil {
		return nil, invalid(err)
	}
	for _, address := range addresses {
		node.Locate(address)
	}
	return &nodev1.LocateResponse{}, nil
}

func parseLocations(texts []string) ([]netip.Addr, error) {
	if len(texts) > maxLocations {
		return nil, fmt.Errorf("there are more than %d addresses", maxLocations)
	}
	var addresses []netip.Addr
	for _, text := range texts {
		address, err := netip.ParseAddr(text)
		if err != nil || !address.Is4() {
			return nil, fmt.Errorf("%q is not an IPv4 address", text)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}

func (c clusterServer) SetRoles(
	ctx context.Context, request *nodev1.SetRolesRequest,
) (*nodev1.SetRolesResponse, error) {
	graph.Log(c.service).Info("asked to set roles", "node", request.GetName(), "roles", request.GetRoles())
	store, err := c.memberStore()
	if err != nil {
		return nil, err
	}
	if err := c.checkPromotion(request.GetName(), request.GetRoles()); err != nil {
		return nil, err
	}
	return &nodev1.SetRolesResponse{}, toStatus(store.SetRoles(ctx, request.GetName(), request.GetRoles()))
}

func (c clusterServer) RemoveNode(
	ctx context.Context, request *nodev1.RemoveNodeRequest,
) (*nodev1.RemoveNodeResponse, error) {
	graph.Log(c.service).Info("asked to remove", "node", request.GetName(), "dryRun", request.GetDryRun())
	store, err := c.memberStore()
	if err != nil {
		return nil, err
	}
	return &nodev1.RemoveNodeResponse{}, toStatus(store.Remove(ctx, request.GetName(), request.GetDryRun()))
}
