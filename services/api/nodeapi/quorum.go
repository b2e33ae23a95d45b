package nodeapi

import (
	"context"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/recovery"
	"github.com/keelson-os/keelson/services/node/identity"
)

// RecoverQuorum gives the code CannotRecoverHere only to a refusal that says nothing about the other controllers.
// The CLI passes over a controller that answers with it, and stops at any other refusal.
func (r recoveryServer) RecoverQuorum(
	_ context.Context, request *nodev1.RecoverQuorumRequest,
) (*nodev1.RecoverQuorumResponse, error) {
	view, err := r.view()
	if err != nil {
		return nil, withReason(reason.CannotRecoverHere, err)
	}
	return r.recoverQuorum(view, request.GetDryRun())
}

func (r recoveryServer) recoverQuorum(view membership.View, dryRun bool) (*nodev1.RecoverQuorumResponse, error) {
	reply := &nodev1.RecoverQuorumResponse{Revision: r.api.EtcdRevision.Load()}
	for _, m := range view.Where((*membership.Member).InEtcd) {
		if m.Name != view.Self {
			reply.Unseated = append(reply.Unseated, m.Name)
		}
	}
	err := r.recoverOnce(func() error {
		if err := view.CheckRecovery(); err != nil {
			return err
		}
		plan, err := r.planRecovery(view, reply.GetRevision())
		if err != nil {
			return withReason(reason.CannotRecoverHere, refusal(toStatus(err)))
		}
		if dryRun {
			return nil
		}
		graph.Log(r.service).Warn("going on alone", "revision", reply.GetRevision(), "without", reply.GetUnseated())
		if err := plan.Commit(); err != nil {
			return err
		}
		return r.api.Services.Restart(identity.Name)
	})
	return reply, err
}

// planRecovery checks that this controller has what it takes to go on alone. It changes nothing.
func (r recoveryServer) planRecovery(view membership.View, revision int64) (recovery.Plan, error) {
	plan, err := recovery.FromOwnData(r.self().Identity, view, revision)
	if err != nil {
		return recovery.Plan{}, err
	}
	if revision == 0 { // etcd has not opened its data in this boot
		return recovery.Plan{}, r.unavailable(etcd.Name)
	}
	return plan, r.archiver().CheckRoom(layout.EtcdData)
}
