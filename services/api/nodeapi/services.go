package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
)

// The names of services that the node API tells about, and whose packages have no constant for them.
const (
	devicesService    = "devices"
	diskService       = "disk"
	bootInfoService   = "nameplate"
	stateService      = "state"
	dataService       = "data"
	tokenService      = "recovery-token"
	logsService       = "logs"
	settingsService   = "settings"
	addressService    = "address"
	peersService      = "follower"
	reconcilerService = "steward"
	pkiService        = "pki"
	containerdService = "containerd"
)

// statuses returns those of all the node's services, providers first.
func (s *server) statuses() []graph.Status {
	all, _ := s.api.Services.Statuses()
	return all
}

func (s *server) ListServices(context.Context, *nodev1.ListServicesRequest) (*nodev1.ListServicesResponse, error) {
	all := s.statuses()
	reply := &nodev1.ListServicesResponse{}
	for _, service := range all {
		reply.Services = append(reply.Services, toService(all, service))
	}
	return reply, nil
}

func toService(all []graph.Status, service graph.Status) *nodev1.Service {
	return &nodev1.Service{
		Name:         service.Name,
		Description:  valid(service.Description),
		Group:        service.Group,
		State:        string(service.State),
		Reason:       string(service.Reason),
		Needs:        service.Needs,
		Watches:      service.Watches,
		Pid:          int32(service.PID),
		Restarts:     int32(service.Restarts),
		Since:        timestamppb.New(service.Since),
		LastError:    valid(service.LastError),
		Detail:       valid(service.Detail),
		Cause:        valid(graph.Explain(all, service.Name)),
		FirstStarted: durationpb.New(service.FirstStarted),
		FirstReady:   durationpb.New(service.FirstReady),
	}
}

func (s *server) RestartService(
	ctx context.Context, request *nodev1.RestartServiceRequest,
) (*nodev1.RestartServiceResponse, error) {
	graph.Log(s.service).Info("asked to restart", "service", request.GetName())
	err := s.restartService(ctx, request.GetName(), request.GetForce())
	if errors.Is(err, graph.ErrUnknown) {
		return nil, unknownService(s.statuses(), request.GetName())
	}
	return &nodev1.RestartServiceResponse{}, err
}

func unknownService(all []graph.Status, name string) error {
	var names []string
	for _, service := range all {
		names = append(names, service.Name)
	}
	slices.Sort(names)
	err := fmt.Errorf("there is no service %q; there are: %s", name, strings.Join(names, ", "))
	return withStatus(codes.NotFound, reason.UnknownService.Wrap(err))
}

// unavailable is the error for a call that needs a service which is not running.
func (s *server) unavailable(service string) error {
	all := s.statuses()
	if found, _ := graph.Find(all, service); found.State == graph.Off {
		return refusal(reason.ServiceOff.New(found.Detail))
	}
	cause := graph.Explain(all, service)
	return refusal(reason.ServiceNotRunning.New("this needs a service that is not running: " + cause))
}
