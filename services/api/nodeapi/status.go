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
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/configrepair"
	"github.com/keelson-os/keelson/services/cluster/etcd/maintenance"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/node/crashes"
	"github.com/keelson-os/keelson/services/node/inspect"
	"github.com/keelson-os/keelson/services/node/logforward"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func (s *server) Status(context.Context, *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	return s.status(), nil
}

func (s *server) status() *nodev1.StatusResponse {
	all, _ := s.api.Services.Statuses()
	reply := &nodev1.StatusResponse{
		BootId: s.api.BootID, Version: s.api.Release.Version, KubernetesVersion: s.api.Release.KubernetesVersion,
		Uptime: durationpb.New(graph.Uptime()), Time: timestamppb.Now(),
		Revision: s.revision(), AwaitsConfirmation: s.api.Confirmation.Awaited(),
	}
	if m := s.self(); m != nil {
		reply.Name, reply.MachineId = m.Name, m.MachineID
		reply.Authorities, reply.AuthorityChain = m.Trust, pki.CertificatesPEM(m.leaf.Chain...)
		reply.OwnerKeys, reply.Revocations = toOwnerKeys(s.owner()), revocationsOf(s.roster())
	}
	reply.Ready = !slices.ContainsFunc(all, func(service graph.Status) bool { return !service.State.Good() })
	for _, service := range graph.RootCauses(all) {
		reply.Problems, reply.Advice = append(
			reply.Problems,
			valid(graph.Explain(all, service.Name)),
		), append(
			reply.Advice,
			advise(reply.Name, service),
		)
	}
	s.describeResources(all, reply)
	if view, err := s.view(); err == nil {
		describeStanding(view, reply)
		s.describeRoots(all, view, reply)
	}
	network, _ := s.api.Network.Peek(s.service)
	for _, address := range network.Merged.Addresses {
		reply.Addresses = append(reply.Addresses, address.String())
	}
	s.describeMachine(reply)
	clock, asked := s.api.Clock.Peek(s.service)
	if reply.ClockSynchronised = asked && clock.Unsynchronised == ""; clock.Unsynchronised != "" {
		reply.Warnings = append(reply.Warnings, "the clock may be wrong: "+valid(clock.Unsynchronised))
	}
	for _, name := range []string{logforward.Name, backup.Name, maintenance.Name, configrepair.Name} {
		if service, _ := graph.Find(all, name); service.State == graph.Running && service.Detail != "" {
			reply.Warnings = append(reply.Warnings, valid(service.Detail))
		}
	}
	if service, _ := graph.Find(
		all,
		crashes.Name,
	); service.Detail != "" { // also while it waits for the state partition
		reply.Warnings = append(reply.Warnings, valid(s.api.Logs.Scrub(service.Detail)))
	}
	reply.Warnings = append(reply.Warnings, imageWarnings()...)
	if kept, _ := backupfile.List(layout.Backups); len(kept) > 0 {
		reply.LastBackup = timestamppb.New(kept[len(kept)-1].Time)
	}
	for _, a := range s.api.Services.Addons() {
		reply.Addons = append(reply.Addons, &nodev1.Addon{Name: a.Name, State: a.State, Detail: valid(a.Detail)})
	}
	return reply
}

func (s *server) describeResources(all []graph.Status, reply *nodev1.StatusResponse) {
	reply.Load, reply.MemoryBytes, reply.AvailableMemoryBytes = inspect.Load()
	for _, path := range []string{layout.State, layout.Data} {
		// Until it is mounted, this is the read-only root.
		if m := inspect.Usage(
			path,
		); m.SizeBytes > 0 &&
			(!m.ReadOnly || isGood(all, map[string]string{layout.State: "state", layout.Data: "data"}[path])) {
			reply.Filesystems = append(reply.Filesystems, m)
			if m.FreeBytes < m.SizeBytes/10 {
				reply.Warnings = append(reply.Warnings, path+" is over 90% full")
			}
			if m.ReadOnly || inspect.HasErrors(path) {
				reply.Warnings = append(
					reply.Warnings,
					path+` has had an error; "keelson reboot --force" has it checked`,
				)
			}
		}
	}
	if issued, ends, ok := kubecerts.Dir(layout.KubeCredentials).Validity(); ok {
		reply.CertificatesIssued, reply.CertificatesExpire = timestamppb.New(issued), timestamppb.New(ends)
	}
}

func isGood(all []graph.Status, name string) bool {
	s, _ := graph.Find(all, name)
	return s.State.Good()
}

func (s *server) ListServices(context.Context, *nodev1.ListServicesRequest) (*nodev1.ListServicesResponse, error) {
	all, _ := s.api.Services.Statuses()
	reply := &nodev1.ListServicesResponse{}
	for _, x := range all {
		reply.Services = append(reply.Services, &nodev1.Service{
			Name:     x.Name,
			State:    string(x.State),
			Needs:    x.Needs,
			Watches:  x.Watches,
			Pid:      int32(x.PID),
			Restarts: int32(x.Restarts),
			Since: timestamppb.New(
				x.Since,
			),
			LastError:    valid(x.LastError),
			Detail:       valid(x.Detail),
			Cause:        valid(graph.Explain(all, x.Name)),
			FirstStarted: durationpb.New(x.FirstStarted),
			FirstReady:   durationpb.New(x.FirstReady),
		})
	}
	return reply, nil
}

// valid keeps one stray byte in an error from making a whole reply unsendable.
func valid(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func (s *server) RestartService(
	_ context.Context,
	request *nodev1.RestartServiceRequest,
) (*nodev1.RestartServiceResponse, error) {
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
	return status.Errorf(
		codes.FailedPrecondition,
		"this needs a service that is not running: %s",
		valid(graph.Explain(all, service)),
	)
}
