// Package configrepair gives a node its settings back from the cluster's configuration, when their file is missing.
package configrepair

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// Name is the name of the service. Its detail, if it has one, is a warning.
const Name = "settings-repair"

// fetchTimeout is multiplied by the slowdown.
const fetchTimeout = 10 * time.Second

// Repair is the service "settings-repair". It is no part of "settings", which etcd needs.
type Repair struct {
	Peers             *graph.Value[*peerapi.Node]
	Network           *graph.Value[uplink.Plan]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	Etcd              *graph.Value[etcd.Member]
}

// Service returns the service.
func (r Repair) Service() graph.Service {
	remark := "" // it outlasts restarts of the service
	return graph.Service{
		Name:    Name,
		Needs:   graph.Keys(r.Peers),
		Watches: graph.Keys(r.Network, r.ControllerSecrets, r.Etcd),
		Run: func(ctx context.Context) error {
			_, err := os.Stat(layout.Settings)
			if errors.Is(err, fs.ErrNotExist) {
				remark = layout.Settings + " was missing, and has been fetched again; check the disk"
				err = r.replace(ctx)
			}
			if err != nil {
				return err
			}
			graph.Describe(ctx, remark)
			graph.Ready(ctx)
			return nil
		},
	}
}

// replace saves the settings as a join does: the network in force stays, and the cluster's gets a trial later.
func (r Repair) replace(ctx context.Context) error {
	graph.Log(ctx).Error(identity.Missing(layout.Settings))
	a, err := graph.Persist(ctx, func() (*nodeconfig.Assignment, error) { return r.fetch(ctx) })
	if err != nil {
		return err
	}
	plan, err := r.Network.Wait(ctx)
	if err != nil {
		return err
	}
	return nodeconfig.Join(*a, plan.Network)
}

// fetch asks the node's own etcd if that has a quorum, and otherwise a controller.
func (r Repair) fetch(ctx context.Context) (*nodeconfig.Assignment, error) {
	node := r.Peers.Get(ctx)
	etcd, quorate := r.Etcd.Peek(ctx)
	seat, seated := r.ControllerSecrets.Peek(ctx)
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout*time.Duration(node.Identity.Cluster.Slowdown))
	defer cancel()
	if !quorate || !seated {
		return node.Settings(ctx, nodeconfig.Report{})
	}
	client, err := etcd.Dial()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	view := node.MemberCache.View()
	self := view.Members[view.Self]
	if !self.Accepted() || view.Revision == 0 {
		return nil, errors.New("waiting for the list of members")
	}
	store, err := configrollout.Open(ctx, client, node.MemberCache, seat.Keys(), nil)
	if err != nil {
		return nil, err
	}
	return store.Pull(ctx, self, nodeconfig.Report{})
}
