package nodeapi

import (
	"context"
	"errors"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/graph"
)

func (s *server) Status(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	all, _ := s.api.Services.Statuses()
	reply := &nodev1.StatusResponse{
		BootId: s.api.BootID, Version: s.api.Release.Version, KubernetesVersion: s.api.Release.KubernetesVersion,
		Uptime: durationpb.New(graph.Uptime()), Time: timestamppb.Now(), Ready: true,
	}
	for _, service := range all {
		reply.Ready = reply.Ready && service.State.Good()
		// One that waits for another is a symptom, and that other is listed.
		if !service.State.Good() && service.BlockedOn == "" {
			reply.Problems = append(reply.Problems, valid(graph.Explain(all, service.Name)))
		}
	}
	if m := s.self(); m != nil {
		reply.Name, reply.MachineId = m.Name, m.MachineID
	}
	if view, err := s.view(); err == nil {
		describeStanding(view, reply)
	}
	network, _ := s.api.Network.Peek(s.service)
	for _, address := range network.Merged.Addresses {
		reply.Addresses = append(reply.Addresses, address.String())
	}
	if state, _ := s.api.State.Peek(s.service); state.Warning != "" {
		reply.Warnings = append(reply.Warnings, state.Warning)
	}
	if clock, _ := s.api.Clock.Peek(s.service); clock.Unsynchronised != "" {
		reply.Warnings = append(reply.Warnings, "the clock may be wrong: "+valid(clock.Unsynchronised))
	}
	return reply, nil
}

func (s *server) ListServices(context.Context, *nodev1.ListServicesRequest) (*nodev1.ListServicesResponse, error) {
	all, _ := s.api.Services.Statuses()
	reply := &nodev1.ListServicesResponse{}
	for _, x := range all {
		reply.Services = append(reply.Services, &nodev1.Service{
			Name: x.Name, State: string(x.State), Needs: x.Needs, Watches: x.Watches, Pid: int32(x.PID), Restarts: int32(x.Restarts),
			Since: timestamppb.New(x.Since), LastError: valid(x.LastError), Detail: valid(x.Detail), Cause: valid(graph.Explain(all, x.Name)),
			FirstStarted: durationpb.New(x.FirstStarted), FirstReady: durationpb.New(x.FirstReady),
		})
	}
	return reply, nil
}

// valid keeps one stray byte in an error from making a whole reply unsendable.
func valid(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func (s *server) RestartService(_ context.Context, request *nodev1.RestartServiceRequest) (*nodev1.RestartServiceResponse, error) {
	graph.Log(s.service).Info("asked to restart", "service", request.GetName())
	err := s.api.Services.Restart(request.GetName())
	if errors.Is(err, graph.ErrUnknown) {
		err = s.unknownService(request.GetName())
	}
	return &nodev1.RestartServiceResponse{}, err
}

func (s *server) unknownService(name string) error {
	all, _ := s.api.Services.Statuses()
	var names []string
	for _, service := range all {
		names = append(names, service.Name)
	}
	slices.Sort(names)
	return status.Errorf(codes.NotFound, "there is no service %q; there are: %s", name, strings.Join(names, ", "))
}

// unavailable is the error for a call that needs a service which is not running.
func (s *server) unavailable(service string) error {
	all, _ := s.api.Services.Statuses()
	if found, _ := graph.Find(all, service); found.State == graph.Off {
		return status.Error(codes.FailedPrecondition, found.Detail)
	}
	return status.Errorf(codes.FailedPrecondition, "this needs a service that is not running: %s", valid(graph.Explain(all, service)))
}
