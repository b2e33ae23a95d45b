package identity

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/services/graph"
)

// Keeper is the service "identity".
type Keeper struct {
	Source   Source
	Adoption *Adoption
	// Announce shows a line on the console, and nowhere else.
	Announce func(string)

	State graph.Key
	Seed  *graph.Value[Search]

	Identity *graph.Value[*Identity]
	Names    *graph.Value[hosts.Names]
	Ranges   *graph.Value[podnet.Ranges]
}

// Service returns the service.
func (k Keeper) Service() graph.Service {
	return graph.Service{Name: "identity", Needs: graph.Keys(k.State, k.Seed), Provides: graph.Keys(k.Identity, k.Names, k.Ranges), Run: k.run}
}

func (k Keeper) run(ctx context.Context) error {
	id, err := format.Load(layout.Identity)
	if errors.Is(err, fs.ErrNotExist) {
		id, err = k.create(ctx)
	}
	if err != nil {
		return err
	}
	if err := id.Cluster.Validate(); err != nil {
		return fmt.Errorf("%s: %w", layout.Identity, err)
	}
	if err := errors.Join(unix.Sethostname([]byte(id.Name)), durable.WriteFile(layout.MachineID, []byte(id.MachineID+"\n"), 0o444)); err != nil {
		return err
	}
	graph.Describe(ctx, id.Name)
	k.Identity.Provide(ctx, id)
	k.Names.Provide(ctx, hosts.Names{Host: id.Name, Loopback: []string{layout.APIServerAlias, id.MemberName()}})
	k.Ranges.Provide(ctx, podnet.Ranges{Local: id.PodRange, All: id.ClusterPodRange()})
	return nil
}

func (k Keeper) create(ctx context.Context) (*Identity, error) {
	s, err := k.awaitSeed(ctx)
	if err != nil {
		return nil, err
	}
	id, err := Found(s)
	if err != nil {
		return nil, err
	}
	graph.Log(ctx).Info("founding a cluster", "cluster", id.Cluster.Name, "node", id.Name)
	return id, format.Save(layout.Identity, id)
}

// awaitSeed takes a seed from a medium, which may be plugged in late, or from an adopter.
func (k Keeper) awaitSeed(ctx context.Context) (seed.Seed, error) {
	search := k.Seed.Get(ctx)
	if search.Err == nil {
		return search.Seed, nil
	}
	code, adopted := k.Adoption.open()
	defer k.Adoption.close()
	k.Announce("this machine has no seed; take it in with: keelson adopt ADDRESS " + code)
	for search.Err != nil {
		graph.Trouble(ctx, search.Err.Error())
		select {
		case s := <-adopted:
			return s, nil
		case <-time.After(10 * time.Second):
			search = k.Source.search(ctx)
		case <-ctx.Done():
			return seed.Seed{}, ctx.Err()
		}
	}
	return search.Seed, nil
}
