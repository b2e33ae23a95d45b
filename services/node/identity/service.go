package identity

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/api/token"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/storage/volume"
)

// searchEvery is how often a node that cannot use its seed looks for another.
const searchEvery = 10 * time.Second

// Name is that of [Keeper].
const Name = "identity"

// Keeper is the service "identity".
type Keeper struct {
	Source   Source
	Adoption *Adoption
	// Announce shows a line on the console, and nowhere else.
	Announce func(string)
	Join     Joiner
	// Prepare comes first, while nothing runs that uses the state partition's files.
	Prepare func() error
	// OnBootstrap saves a new cluster's configuration, before the identity is.
	OnBootstrap func(name string, f *config.File) error

	State *graph.Value[volume.Mounted]
	Seed  *graph.Value[Search]

	Identity *graph.Value[*Identity]
	Names    *graph.Value[hosts.Names]
	Pods     *graph.Value[podnet.Settings]
}

// Service returns the service.
func (k Keeper) Service() graph.Service {
	return graph.Service{
		Name:     Name,
		Needs:    graph.Keys(k.State, k.Seed),
		Provides: graph.Keys(k.Identity, k.Names, k.Pods),
		Run:      k.run,
	}
}

func (k Keeper) run(ctx context.Context) error {
	if err := k.Prepare(); err != nil {
		return err
	}
	id, err := Load(layout.Identity)
	if errors.Is(err, fs.ErrNotExist) {
		id, err = k.create(ctx)
	}
	if err != nil {
		return err
	}
	if err := id.Cluster.Validate(); err != nil {
		return fmt.Errorf("%s: %w", layout.Identity, err)
	}
	// Left in place, the applicant would make a later loss of the identity look like an interrupted join.
	if err := removeLeftover(layout.Joining); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(id.Name)); err != nil {
		return err
	}
	if err := atomicfile.WriteFile(layout.MachineID, []byte(id.MachineID+"\n"), 0o444); err != nil {
		return err
	}
	graph.Describe(ctx, id.Name)
	k.Identity.Provide(ctx, id)
	k.Names.Provide(ctx, hosts.Names{Host: id.Name, Loopback: []string{layout.APIServerAlias, MemberName(id.Name)}})
	mode := id.Cluster.Kubernetes.PodNetwork
	k.Pods.Provide(ctx, podnet.Settings{Local: id.PodRanges(), All: id.ClusterPodRanges(), Services: id.ServiceRanges(),
		Own: mode != config.PodNetworkNone, Encrypted: mode == config.PodNetworkWireGuard})
	return nil
}

func (k Keeper) create(ctx context.Context) (*Identity, error) {
	if err := CheckBlank("/"); err != nil {
		return nil, err
	}
	s, err := k.awaitSeed(ctx)
	if err != nil {
		return nil, err
	}
	if s.Action == seed.Join {
		return k.join(ctx, s)
	}
	if err := s.Cluster.Require.Check(k.hardware(ctx).Has); err != nil {
		return nil, err
	}
	if s.Name == "" {
		if s.Name, err = s.File().Claim(Hardware()); err != nil {
			return nil, err
		}
	}
	id, secrets, err := Bootstrap(s)
	if err != nil {
		return nil, err
	}
	if err := removeLeftover(layout.MemberList); err != nil { // of a join that was cut short
		return nil, err
	}
	if err := k.OnBootstrap(id.Name, s.File()); err != nil {
		return nil, err
	}
	graph.Log(ctx).Info("founding a cluster", "cluster", id.Cluster.Name, "node", id.Name)
	if err := ControllerSecretsFormat.Save(
		layout.ControllerSecrets,
		ControllerSecrets{BootstrapEtcdID, secrets},
	); err != nil {
		return nil, err
	}
	return id, id.Save(layout.Identity) // last, so that after a cut it is all done again
}

func (k Keeper) hardware(ctx context.Context) config.Hardware {
	h := Hardware()
	h.Has = k.State.Get(ctx).Has
	return h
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
		graph.Trouble(ctx, search.Err)
		select {
		case s := <-adopted:
			return s, nil
		case <-time.After(searchEvery):
			search = k.Source.search(ctx)
		case <-ctx.Done():
			return seed.Seed{}, ctx.Err()
		}
	}
	return search.Seed, nil
}

// TrustService is the name of the service of [Trusted].
const TrustService = "trust"

// Trusted provides the identity as it is on disk now. All that holds one of the cluster's roots needs it, so its restart is how a rotation takes effect.
func Trusted(first, current *graph.Value[*Identity]) graph.Service {
	return graph.Service{
		Name:     TrustService,
		Needs:    graph.Keys(first),
		Provides: graph.Keys(current),
		Run: func(ctx context.Context) error {
			id, err := Load(layout.Identity)
			if err != nil {
				return err
			}
			authority, err := pki.Trust(id.Trust)
			if err == nil {
				graph.Describe(ctx, fmt.Sprintf("authority %.16s", token.Hash(authority.Certificate)))
				current.Provide(ctx, id)
			}
			return err
		},
	}
}
