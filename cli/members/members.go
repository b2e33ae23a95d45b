// Package members lists a cluster's members, changes their roles, removes them and readmits them.
//
// A controller only records such a change. The cluster then carries it out, whether or not the command still waits.
package members

import (
	"context"
	"errors"
	"fmt"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/cli/wait"
)

// Header names the cells of a [Member].
const Header = "NODE STATE ROLES ADDRESS ETCD PODS"

// A Member is as "keelson nodes list" prints one.
type Member struct {
	Name string `json:"name"`
	// State is connected, disconnected or leaving.
	State     string   `json:"state"`
	Roles     []string `json:"roles"`
	Address   string   `json:"address"`
	PodRanges []string `json:"podRanges"`
	// Etcd is voter, learner, queued or empty.
	Etcd       string `json:"etcd"`
	EtcdLeader bool   `json:"etcdLeader"`
	VirtualIP  bool   `json:"virtualIP"`
}

// Cells returns the member's line of a table.
func (m Member) Cells() []string {
	etcd, address := ui.OrDash(m.Etcd), ui.OrDash(m.Address)
	if m.EtcdLeader {
		etcd = "leader"
	}
	if m.VirtualIP {
		address += ",virtual"
	}
	roles := ui.OrDash(strings.Join(m.Roles, ","))
	return []string{m.Name, m.State, roles, address, etcd, strings.Join(m.PodRanges, ",")}
}

// List returns the members, as the selected node or any controller knows them. It needs no quorum.
func List(ctx context.Context, cluster conn.Cluster) ([]Member, error) {
	listed, err := cluster.Members(ctx)
	var all []Member
	for _, m := range listed {
		all = append(all, Member{
			Name:       m.GetName(),
			State:      stateOf(m),
			Roles:      ui.OrEmpty(m.GetRoles()),
			Address:    m.GetAddress(),
			PodRanges:  m.GetPodRanges(),
			Etcd:       m.GetEtcd(),
			EtcdLeader: m.GetEtcdLeader(),
			VirtualIP:  m.GetHoldsVirtualIp(),
		})
	}
	return all, err
}

func stateOf(m *nodev1.Member) string {
	switch {
	case m.GetLeaving():
		return "leaving"
	case m.GetConnected():
		return "connected"
	default:
		return "disconnected"
	}
}

// A Drain evicts a node's pods.
type Drain = func(ctx context.Context, node string) error

// awaitChange waits until the cluster has carried out a change to a member. isDone gets nil once there is no such
// member. It is not called while no controller answers.
func awaitChange(ctx context.Context, cluster conn.Cluster, name string, isDone func(*nodev1.Member) bool) error {
	waitCtx, cancel := context.WithTimeout(ctx, wait.StartTimeout)
	defer cancel()
	err := wait.Until(waitCtx, func() (bool, error) {
		m, err := cluster.Member(waitCtx, name)
		if conn.IsRevoked(err) {
			return false, err
		}
		answered := err == nil || errors.Is(err, conn.ErrNoMember)
		return answered && isDone(m), nil
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return reason.WaitTimedOut.Wrap(fmt.Errorf(
			`the change to %s is recorded, and not done after %s; the service "steward" of etcd's leader says why`,
			name, ui.Duration(wait.StartTimeout)))
	}
	return err
}
