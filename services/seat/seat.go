// Package seat keeps a controller's secrets for as long as it has a place in etcd.
package seat

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/peers"
)

// Service is the service "seat". A new claim restarts it, and so all that uses the old seat has stopped when it runs.
func Service(claim *graph.Value[membership.Claim], trust graph.Key, node *graph.Value[*peers.Node], out *graph.Value[*identity.Seat]) graph.Service {
	return graph.Service{Name: "seat", Needs: graph.Keys(claim, trust), Watches: graph.Keys(node), Provides: graph.Keys(out), Run: func(ctx context.Context) error {
		id := string(claim.Get(ctx))
		held, err := identity.SeatFormat.Load(layout.Seat)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = nil
		case err == nil && held.ID != id:
			graph.Log(ctx).Info("this node has left etcd; deleting its data and the cluster's secrets")
			held, err = identity.Seat{}, vacate()
		}
		if err != nil {
			return err
		}
		if id == "" {
			out.Decline(ctx, "this node is not a controller")
			return nil
		}
		if held.ID == "" {
			if held, err = graph.Persist(ctx, func() (identity.Seat, error) { return fetch(ctx, node, id) }); err != nil {
				return err
			}
		}
		out.Provide(ctx, &held)
		return nil
	}}
}

func fetch(ctx context.Context, node *graph.Value[*peers.Node], id string) (identity.Seat, error) {
	n, err := node.Wait(ctx)
	if err != nil {
		return identity.Seat{}, err
	}
	secrets, err := n.Secrets(ctx)
	if err != nil {
		return identity.Seat{}, err
	}
	held := identity.Seat{ID: id, Secrets: *secrets}
	return held, identity.SeatFormat.Save(layout.Seat, held)
}

// vacate removes the seat last, so that after a cut it is all done again.
func vacate() error {
	if err := errors.Join(consensus.Discard(), os.RemoveAll(layout.RefoundingOrder), os.RemoveAll(layout.UpgradeSnapshot), os.RemoveAll(layout.PKICache), os.RemoveAll(layout.EtcdCredentials), durable.SyncDir(layout.State)); err != nil {
		return err
	}
	return errors.Join(os.Remove(layout.Seat), durable.SyncDir(layout.State))
}
