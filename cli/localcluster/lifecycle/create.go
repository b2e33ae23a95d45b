package lifecycle

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/addonsource"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/provision"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

// emulatedSlowdown stretches the deadlines of a node under emulation, unless the configuration does.
const emulatedSlowdown = 4

// CheckDriver names what this host lacks for a new cluster with the named driver, or with "" the default one.
func CheckDriver(home state.Home, name string) error {
	_, err := newMachines(home, Options{Driver: name})
	return err
}

// newMachines returns a cluster that is not on disk yet, if its driver can run it here with these options.
func newMachines(home state.Home, o Options) (*localcluster.Cluster, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	name := localcluster.DriverName(cmp.Or(o.Driver, os.Getenv(DriverVariable)))
	machines, err := localcluster.New(Dir(home), self, localcluster.Settings{Driver: name, MemoryMiB: DefaultMemory})
	if err != nil {
		return nil, err
	}
	return machines, machines.Check(o.hardware())
}

// prepareNew checks the host before it takes the lock, so that a refusal does not create the home.
func prepareNew(home state.Home, o Options) (machines *localcluster.Cluster, unlock func(), err error) {
	machines, err = newMachines(home, o)
	if err != nil {
		return nil, nil, err
	}
	unlock, err = lockEmpty(home)
	return machines, unlock, err
}

// create makes the first controller's machine, with a seed that bootstraps the cluster.
func (s startup) create(ctx context.Context, settings *config.File) error {
	const name = provision.FirstController
	home, u := s.cluster.Home, s.cluster.UI
	if err := checkNoOtherCluster(home); err != nil {
		return err
	}
	image, err := provision.FindImage(s.options.Image)
	if err != nil {
		return err
	}
	origin, err := s.origin(settings)
	if err != nil {
		return err
	}
	settings, err = addonsource.Resolve(ctx, settings, addonsource.Options{Path: s.options.ConfigFile, UI: u})
	if err != nil {
		return err
	}
	if err := provision.CheckBootstrapConfig(name, settings); err != nil { // before the probe, which is slow
		return err
	}
	limits, err := s.machines.Probe(ctx, image, u.Progress)
	if err != nil {
		return err
	}
	known := state.Cluster{Local: true, Secret: rand.Text(), Origin: origin}
	settings = settings.Clone()
	if err := allowFor(limits, &settings.Cluster, u); err != nil {
		return err
	}
	u.Progress("Making the keys and the disk of " + name)
	image, remove, err := imageWith(s.machines.Driver, image, settings.Settings(name, "").BootArguments())
	if err != nil {
		return err
	}
	defer remove()
	first := provision.Bootstrap{Name: name, Secret: known.Secret, Config: settings, Owner: s.options.Owner}
	seed, err := provision.BootstrapSeed(s.cluster, first)
	if err != nil {
		return err
	}
	// The secret is saved first, since the node proves itself only with it.
	if err := home.Replace(known); err != nil {
		return err
	}
	plan := localcluster.Plan{Name: name, Image: image, Seed: seed, DiskBytes: s.options.DiskBytes}
	if err := s.machines.Create(ctx, plan); err != nil {
		// A cluster with no machine would only keep the home from being used for another.
		forgetErr := home.Forget()
		return errors.Join(err, forgetErr)
	}
	return nil
}

func checkNoOtherCluster(home state.Home) error {
	old, err := home.Cluster()
	if errors.Is(err, state.ErrNoCluster) {
		return nil
	}
	if err == nil && !old.Local {
		return fmt.Errorf("%s holds a cluster that is not local; set %s to another directory", home, state.Variable)
	}
	return err
}

// allowFor changes a new cluster's defaults to suit what its machines lack. What the user has set is never changed.
func allowFor(limits driver.Limits, c *config.Cluster, u ui.UI) error {
	if limits.Emulated {
		c.Slowdown = cmp.Or(c.Slowdown, emulatedSlowdown)
	}
	if !limits.NoWireGuard {
		return nil
	}
	switch c.Kubernetes.PodNetwork {
	case config.PodNetworkWireGuard:
		return errors.New("kubernetes.podNetwork is wireguard, which this host's kernel lacks; " +
			"leave it out, or use the driver qemu")
	case "":
		u.Progress("This host's kernel has no WireGuard, so the pod network is routed.")
		c.Kubernetes.PodNetwork = config.PodNetworkRouted
	}
	return nil
}

// origin is the digest of a configuration with the files that it names. Charts are not rendered for it, since they may
// give other passwords each time, and a cluster must start without them.
func (s startup) origin(settings *config.File) (string, error) {
	identified, err := addonsource.Identify(settings, s.options.ConfigFile)
	if err != nil {
		return "", err
	}
	return digest(identified), nil
}

// digest identifies a configuration, so that "up" can tell when it is given another than the first time.
func digest(settings *config.File) string {
	hash := sha256.New()
	for _, document := range settings.Documents() {
		hash.Write(document)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
