// Package servicelist lists a node's services, draws them by group or by their needs, and restarts one.
package servicelist

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
)

// A Service is one of a node's services. From a node of the first release it has no description, group or reason.
type Service struct {
	Name        string    `json:"name"`
	Description string    `json:"description"`
	Group       string    `json:"group"`
	State       string    `json:"state"`
	Needs       []string  `json:"needs"`
	Watches     []string  `json:"watches"`
	PID         int32     `json:"pid"`
	Restarts    int32     `json:"restarts"`
	Since       time.Time `json:"since"`
	LastError   string    `json:"lastError"`
	Detail      string    `json:"detail"`
	// Cause says why the service does not work, and Reason is the code for that.
	Cause  string      `json:"cause"`
	Reason reason.Code `json:"reason"`

	// age is how long it has been in its state, by the node's clock.
	age time.Duration
}

// Header names the columns of a [Service].
const Header = "SERVICE STATE FOR PID RESTARTS REMARK"

// Cells returns the service's columns.
func (s Service) Cells() []string {
	pid := "-"
	if s.PID != 0 {
		pid = strconv.Itoa(int(s.PID))
	}
	return []string{s.Name, s.State, ui.Duration(s.age), pid, strconv.Itoa(int(s.Restarts)), s.remark()}
}

// remark says why the service does not work, or else what it reports and why it last failed.
func (s Service) remark() string {
	remark := cmp.Or(s.Cause, s.Detail)
	if s.Cause == "" && s.LastError != "" {
		remark = strings.TrimPrefix(remark+"; last failure: "+s.LastError, "; ")
	}
	if s.Reason != "" {
		remark = strings.TrimSuffix(string(s.Reason)+": "+remark, ": ")
	}
	return remark
}

// List returns the services of the chosen node, or else of the first.
func List(ctx context.Context, cluster conn.Cluster) (services []Service, err error) {
	err = cluster.OnNode(ctx, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		services, err = Of(ctx, s)
		return err
	}))
	return services, err
}

// Of returns the services of a session's node. Each comes after those that it needs.
func Of(ctx context.Context, s *conn.Session) ([]Service, error) {
	reply, err := s.ListServices(ctx, &nodev1.ListServicesRequest{})
	if err != nil {
		return nil, err
	}
	now := s.LastStatus.GetTime().AsTime()
	var services []Service
	for _, service := range reply.GetServices() {
		since := service.GetSince().AsTime()
		services = append(services, Service{
			Name:        service.GetName(),
			Description: service.GetDescription(),
			Group:       service.GetGroup(),
			State:       service.GetState(),
			Needs:       ui.OrEmpty(service.GetNeeds()),
			Watches:     ui.OrEmpty(service.GetWatches()),
			PID:         service.GetPid(),
			Restarts:    service.GetRestarts(),
			Since:       since,
			LastError:   service.GetLastError(),
			Detail:      service.GetDetail(),
			Cause:       service.GetCause(),
			Reason:      reason.Code(service.GetReason()),
			age:         now.Sub(since),
		})
	}
	return services, nil
}

// Restart has the chosen node, or else the first, restart a service and those that need it. It waits only for the
// restart lock, and with force not even for that.
func Restart(ctx context.Context, cluster conn.Cluster, name string, force bool) error {
	return cluster.OnNode(ctx, func(ctx context.Context, s *conn.Session) error {
		return wait.Unlocked(ctx, cluster.UI, s.Node.Name, func(ctx context.Context) error {
			if _, err := s.RestartService(ctx, &nodev1.RestartServiceRequest{Name: name, Force: force}); err != nil {
				return Suggest(ctx, s, name, err)
			}
			cluster.UI.Progress(s.Node.Name + ": restarting " + name)
			return nil
		})
	})
}
