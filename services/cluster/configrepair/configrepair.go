// Package configrepair fetches a node's settings again from the cluster's configuration, if their file is missing.
package configrepair

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/keelson-os/keelson/api/reason"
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

// Repair is the service "settings-repair". It cannot be part of "settings", because it needs etcd and etcd needs that.
type Repair struct {
	Peers             *graph.Value[*peerapi.Node]
	Network           *graph.Value[uplink.Plan]
	ControllerSecrets *graph.Value[*identity.ControllerSecrets]
	Etcd              *graph.Value[etcd.Member]
}

// Service declares the service for the graph.
func (r Repair) Service() graph.Service {
	c := &checker{path: layout.Settings, replace: r.replace}
	return graph.Service{
		Name:        Name,
		Description: "Fetches the node's settings again if their file is missing",
		Reason:      reason.SettingsMissing,
		Needs:       graph.Keys(r.Peers),
		Watches:     graph.Keys(r.Network, r.ControllerSecrets, r.Etcd),
		Run:         c.run,
	}
}

// A checker replaces a file that is missing.
type checker struct {
	path    string
	replace func(context.Context) error
	// warning lasts until the node reboots, even if the service restarts.
	warning string
}

func (c *checker) run(ctx context.Context) error {
	_, err := os.Stat(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		c.warning = c.path + " was missing, and has been fetched again; check the disk"
		err = c.replace(ctx)
	}
	if err != nil {
		return err
	}
	graph.Describe(ctx, c.warning)
	graph.Ready(ctx)
	return nil
}

// replace saves the settings as a join does: the present network stays, and the cluster's gets a trial later.
func (r Repair) replace(ctx context.Context) error {
	graph.Log(ctx).Error(identity.MissingFile(layout.Settings).Error())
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
	member, quorate := r.Etcd.Peek(ctx)
	secrets, hasSecrets := r.ControllerSecrets.Peek(ctx)
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout*time.Duration(node.Identity.Cluster.Slowdown))
	defer cancel()
	if !quorate || !hasSecrets {
		return node.Settings(ctx, nodeconfig.Report{})
	}
	client, err := member.Dial()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	view := node.MemberCache.View()
	self := view.Members[view.Self]
	if !self.Accepted() || view.Revision == 0 {
		return nil, errors.New("waiting for the list of members")
	}
	store, err := configrollout.Open(ctx, client, node.MemberCache, secrets.Keys(), nil)
	if err != nil {
		return nil, err
	}
	return store.Pull(ctx, self, nodeconfig.Report{})
}
