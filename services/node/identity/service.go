package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/storage/volume"
)

// searchEvery is how often a node that cannot use its seed looks for another.
const searchEvery = 10 * time.Second

var errNotDescribed = reason.MetadataUnavailable.New("it has its seed, and waits for the service \"platform\"")

// Name is the name of the service that provides the identity.
const Name = "identity"

// Provider is the service "identity". It loads the node's identity, or makes one by bootstrapping or joining a cluster.
type Provider struct {
	Source   Source
	Adoption *Adoption
	// Platform names a machine that nothing else names.
	Platform *platform.Tracker
	// Announce shows a line on the console, and nowhere else.
	Announce func(string)
	Join     Joiner
	// Prepare is called first, while nothing runs that uses the state partition's files.
	Prepare func() error
	// OnBootstrap saves a new cluster's configuration. It is called before the identity is saved.
	OnBootstrap func(name string, f *config.File) error

	State *graph.Value[volume.Mounted]
	Seed  *graph.Value[Search]

	Identity *graph.Value[*Identity]
	Names    *graph.Value[hosts.Names]
	Pods     *graph.Value[podnet.Settings]
}

// Service returns the service. It provides its values once, and they hold until the node shuts down.
func (p Provider) Service() graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Loads the node's identity, or bootstraps or joins a cluster",
		Reason:      reason.NoIdentity,
		Needs:       graph.Keys(p.State, p.Seed),
		Provides:    graph.Keys(p.Identity, p.Names, p.Pods),
		Run:         p.run,
	}
}

func (p Provider) run(ctx context.Context) error {
	if err := p.Prepare(); err != nil {
		return err
	}
	id, err := Load(layout.Identity)
	if errors.Is(err, fs.ErrNotExist) {
		id, err = p.create(ctx)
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
	p.Platform.Keep()
	graph.Describe(ctx, id.Name)
	p.Identity.Provide(ctx, id)
	p.Names.Provide(ctx, hosts.Names{Host: id.Name, Loopback: []string{layout.APIServerAlias, MemberName(id.Name)}})
	p.Pods.Provide(ctx, id.podNetwork())
	return nil
}

func (id *Identity) podNetwork() podnet.Settings {
	mode := id.Cluster.Kubernetes.PodNetwork
	return podnet.Settings{
		Local:     id.PodRanges(),
		All:       id.ClusterPodRanges(),
		Services:  id.ServiceRanges(),
		Own:       mode != config.PodNetworkNone,
		Encrypted: mode == config.PodNetworkWireGuard,
	}
}

func (p Provider) create(ctx context.Context) (*Identity, error) {
	if err := CheckBlank("/"); err != nil {
		return nil, err
	}
	s, err := p.awaitSeed(ctx)
	if err != nil {
		return nil, err
	}
	instance, err := p.settle(ctx)
	if err != nil {
		return nil, err
	}
	begin := p.bootstrap
	if s.Action == seed.Join {
		begin = p.join
	}
	id, err := begin(ctx, s, instance)
	if err == nil && id.Name == instance.NodeName() && id.Name != instance.Name {
		text := fmt.Sprintf("%s calls this machine %q, which no node can be called; its name is %s",
			instance.Platform, instance.Name, id.Name)
		p.Announce(text)
		graph.Log(ctx).Info(text)
	}
	return id, err
}

// settle waits for the platform for as long as it takes, since a node keeps the name that it starts with.
func (p Provider) settle(ctx context.Context) (platform.Instance, error) {
	graph.Trouble(ctx, nil)
	late := time.AfterFunc(searchEvery, func() { graph.Trouble(ctx, errNotDescribed) })
	defer graph.Trouble(ctx, nil)
	defer late.Stop()
	return p.Platform.Settle(ctx)
}

// bootstrap makes the node the first of a new cluster. [CheckBlank] relies on the order of its writes.
func (p Provider) bootstrap(ctx context.Context, s seed.Seed, instance platform.Instance) (*Identity, error) {
	if err := s.Cluster.Kubernetes.CheckPlatform(instance.Platform, true); err != nil {
		return nil, err
	}
	if err := s.Cluster.Require.Check(p.hardware(ctx, instance).Has); err != nil {
		return nil, reason.RequirementNotMet.Wrap(err)
	}
	if s.Name == "" {
		name, err := s.File().Claim(Hardware())
		if err != nil {
			return nil, err
		}
		s.Name = cmp.Or(name, instance.NodeName())
	}
	id, secrets, err := Bootstrap(s)
	if err != nil {
		return nil, err
	}
	if err := removeLeftover(layout.MemberList); err != nil { // of an interrupted join
		return nil, err
	}
	if err := p.OnBootstrap(id.Name, s.File()); err != nil {
		return nil, err
	}
	graph.Log(ctx).Info("bootstrapping a cluster", "cluster", id.Cluster.Name, "node", id.Name)
	first := ControllerSecrets{ID: BootstrapEtcdID, Secrets: secrets}
	if err := ControllerSecretsFormat.Save(layout.ControllerSecrets, first); err != nil {
		return nil, err
	}
	return id, id.Save(layout.Identity) // last, so that after a power cut it is all done again
}

func (p Provider) hardware(ctx context.Context, instance platform.Instance) config.Hardware {
	h := Hardware()
	h.Platform = instance.Platform
	h.Has = p.State.Get(ctx).Has
	return h
}

// awaitSeed returns a seed from a device, which may be plugged in late, or from "keelson adopt".
func (p Provider) awaitSeed(ctx context.Context) (seed.Seed, error) {
	search := p.Seed.Get(ctx)
	if search.Err == nil {
		return search.Seed, nil
	}
	code, adopted := p.Adoption.open()
	defer p.Adoption.close()
	p.Announce("this machine has no seed; take it in with: keelson adopt ADDRESS " + code)
	for search.Err != nil {
		graph.Trouble(ctx, search.Err)
		select {
		case s := <-adopted:
			return s, nil
		case <-time.After(searchEvery):
			search = p.Source.search(ctx)
		case <-ctx.Done():
			return seed.Seed{}, ctx.Err()
		}
	}
	p.Adoption.found.Store(&search.Seed)
	return search.Seed, nil
}
