package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/power"
)

const maxLocations = 16

func (s *server) view() (membership.View, error) {
	node, ok := s.api.Peers.Peek(s.service)
	if !ok {
		return membership.View{}, s.unavailable("follower")
	}
	return node.MemberCache.View(), nil
}

func (s *server) ListNodes(context.Context, *nodev1.ListNodesRequest) (*nodev1.ListNodesResponse, error) {
	v, err := s.view()
	if err != nil {
		return nil, err
	} else if v.Refusal() != "" {
		return nil, refusal(errors.New(v.Refusal()))
	}
	id, reply := s.self(), &nodev1.ListNodesResponse{}
	all := id.ClusterPodRanges()
	for _, m := range v.Where(func(*membership.Member) bool { return true }) {
		row := &nodev1.Member{
			Name:      m.Name,
			MachineId: m.MachineID,
			Roles:     m.Roles,
			PodRanges: ranges.Strings(ranges.Parts(all, m.Index)),
			Leaving:   m.Leaving,
			Connected: v.InTouch(
				m.Name,
			),
			EtcdLeader:     m.Name == v.Leader,
			HoldsVirtualIp: m.Name == v.Active && s.assignment().Names.VirtualIP != "",
			Group:          m.Group,
		}
		if r := v.Records[m.Name]; r != nil {
			row.Address = r.Address.String()
		}
		switch {
		case m.Voter:
			row.Etcd = "voter"
		case m.InEtcd():
			row.Etcd = "learner"
		case m.Has(config.Controller):
			row.Etcd = "queued"
		}
		reply.Members = append(reply.Members, row)
	}
	return reply, nil
}

func (s *server) Locate(_ context.Context, request *nodev1.LocateRequest) (*nodev1.LocateResponse, error) {
	node, ok := s.api.Peers.Peek(s.service)
	if !ok {
		return nil, s.unavailable("follower")
	} else if len(request.GetAddresses()) > maxLocations {
		return nil, status.Errorf(codes.InvalidArgument, "there are more than %d addresses", maxLocations)
	}
	var addresses []netip.Addr
	for _, text := range request.GetAddresses() {
		address, err := netip.ParseAddr(text)
		if err != nil || !address.Is4() {
			return nil, status.Errorf(codes.InvalidArgument, "%q is not an IPv4 address", text)
		}
		addresses = append(addresses, address)
	}
	for _, address := range addresses {
		node.Locate(address)
	}
	return &nodev1.LocateResponse{}, nil
}

// Tunnel leads only to a member's node API, which checks the caller's key itself.
func (s *server) Tunnel(stream nodev1.Node_TunnelServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	v, err := s.view()
	if err != nil {
		return err
	}
	m, err := v.Named(first.GetNode())
	if err != nil {
		return toStatus(err)
	} else if v.Records[m.Name] == nil {
		return status.Errorf(codes.Unavailable, "%s has not told %s its address", m.Name, v.Self)
	}
	far, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(
		stream.Context(),
		"tcp",
		netip.AddrPortFrom(v.Records[m.Name].Address, client.Port).String(),
	)
	if err != nil {
		return status.Errorf(codes.Unavailable, "%s cannot reach it: %v", v.Self, err)
	}
	defer far.Close()
	go func() {
		defer far.Close()
		_, _ = io.Copy(
			far,
			&chunks{next: func() ([]byte, error) { m, err := stream.Recv(); return m.GetData(), err }},
		) // its end ends the other way too
	}()
	// The first message is empty, and says that the member is reached.
	for data, n := []byte(nil), 0; err == nil; n, err = far.Read(data) {
		if err := stream.Send(&nodev1.TunnelResponse{Data: data[:n]}); err != nil {
			return err
		}
		data = make([]byte, 16<<10)
	}
	return nil
}

func (s *server) mayStop(force bool) error {
	if v, err := s.view(); err == nil && !force {
		if err := v.CheckStop(v.Self); err != nil {
			return toStatus(fmt.Errorf("%w; force it to go ahead anyway", err))
		}
	}
	return nil
}

func (s *server) askPower(request power.Request, force bool) error {
	err := s.mayStop(force)
	if err == nil {
		s.api.Power.Ask(request)
	}
	return err
}

func (s *server) Reboot(_ context.Context, request *nodev1.RebootRequest) (*nodev1.RebootResponse, error) {
	return &nodev1.RebootResponse{}, s.askPower(power.Reboot, request.GetForce())
}

func (s *server) Shutdown(_ context.Context, request *nodev1.ShutdownRequest) (*nodev1.ShutdownResponse, error) {
	return &nodev1.ShutdownResponse{}, s.askPower(power.PowerOff, request.GetForce())
}
