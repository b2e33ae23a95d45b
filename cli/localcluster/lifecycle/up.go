package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/provision"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/wait"
)

// A machine's memory, in MiB.
const (
	DefaultMemory   = 2048
	minMemory       = 512
	minWorkerMemory = 384
	maxMemory       = 1 << 20
)

// Options are the flags of "keelson up".
type Options struct {
	Controllers, Workers int
	// ControllersGiven says that the user has asked for that many. Otherwise a deleted controller is not made again.
	ControllersGiven bool
	// MemoryMiB and WorkerMemoryMiB are 0 to leave the machines' memory as it was.
	MemoryMiB, WorkerMemoryMiB int
	// ConfigFile is the path that the configuration was read from, or "" if the user has named none.
	ConfigFile string
	// Image is the disk image of new machines, or "" for the one beside this program.
	Image    string
	Isolated bool
	// Driver is "" unless the user has named one.
	Driver string
	// Clock, unless it is zero, is what the hardware clocks of the machines that are turned on show.
	Clock time.Time
	// Timeout bounds the wait for each node.
	Timeout time.Duration
	// Owner, unless it is nil, owns a new cluster in place of the home's keys.
	Owner *seed.Owner
	// DiskBytes is the least size of a new cluster's first disk.
	DiskBytes int64
}

func (o Options) check() error {
	maxWorkers := localcluster.MaxMachines - o.Controllers
	switch {
	case o.Controllers < 1 || o.Controllers > config.MaxControllers:
		return fmt.Errorf("--controllers is %d, and must be from 1 to %d", o.Controllers, config.MaxControllers)
	case o.Workers < 0 || o.Workers > maxWorkers:
		return fmt.Errorf("--workers is %d, and must be from 0 to %d", o.Workers, maxWorkers)
	case o.MemoryMiB != 0 && (o.MemoryMiB < minMemory || o.MemoryMiB > maxMemory):
		return fmt.Errorf("--memory is %d, and must be from %d to %d MiB", o.MemoryMiB, minMemory, maxMemory)
	case o.WorkerMemoryMiB != 0 && (o.WorkerMemoryMiB < minWorkerMemory || o.WorkerMemoryMiB > maxMemory):
		return fmt.Errorf("--worker-memory is %d, and must be from %d to %d MiB",
			o.WorkerMemoryMiB, minWorkerMemory, maxMemory)
	case o.Image != "":
		return localcluster.CheckImage(o.Image)
	}
	return nil
}

// hardware returns what the options ask of the driver.
func (o Options) hardware() driver.Options {
	return driver.Options{MemoryMiB: cmp.Or(o.MemoryMiB, o.WorkerMemoryMiB), Clock: o.Clock}
}

// Up is [Start]. It then gives a new cluster its add-ons, and waits until every node is ready.
func Up(ctx context.Context, cluster conn.Cluster, o Options, settings *config.File) error {
	watches, err := Start(ctx, cluster, o, settings)
	if err != nil {
		return err
	}
	if len(watches) > 0 {
		if err := provision.SendFirstAddons(ctx, cluster, watches[0]); err != nil {
			return err
		}
	}
	all, ctx := errgroup.WithContext(ctx)
	for _, w := range watches {
		all.Go(func() error { return conn.Named(w.Node.Name, wait.Ready(ctx, cluster, w)) })
	}
	if err := all.Wait(); err != nil {
		return err
	}
	for _, w := range watches {
		cluster.UI.Progress(aboutNodePorts(w.Machine))
	}
	return nil
}

func aboutNodePorts(m *localcluster.Machine) string {
	if cause := m.WhyNoNodePorts(); cause != "" {
		return m.Name + notForwarded + cause
	}
	return fmt.Sprintf("%s: its NodePorts are at %s", m.Name, m.Loopback)
}

// Start makes the machines that are missing, and turns all of them on. The settings are for a new cluster.
// It returns a watch for each machine, in the order of their addresses.
func Start(ctx context.Context, cluster conn.Cluster, o Options, settings *config.File) ([]wait.Watch, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	isolated, err := isolatedByEnvironment()
	if err != nil {
		return nil, err
	}
	o.Isolated = o.Isolated || isolated
	machines, unlock, err := openLocked(cluster.Home)
	isNew := errors.Is(err, state.ErrNoCluster)
	if isNew {
		machines, unlock, err = prepareNew(cluster.Home, o)
	}
	if err != nil {
		return nil, err
	}
	defer unlock()

	s := startup{cluster: cluster, options: o, machines: machines, watches: map[string]wait.Watch{}}
	if isNew {
		err = s.create(ctx, settings)
	} else {
		err = s.checkExisting()
	}
	if err != nil {
		return nil, err
	}
	if err := s.run(ctx, settings); err != nil {
		return nil, err
	}
	byAddress := func(a, b wait.Watch) int { return cmp.Compare(a.Machine.Host, b.Machine.Host) }
	return slices.SortedFunc(maps.Values(s.watches), byAddress), nil
}

// A startup is one run of [Start], under the home's lock.
type startup struct {
	cluster  conn.Cluster
	options  Options
	machines *localcluster.Cluster
	// watches has one for each machine that has been turned on, by name.
	watches map[string]wait.Watch
}

// checkExisting refuses options that do not fit the cluster. It keeps its driver, whichever the environment names.
func (s startup) checkExisting() error {
	o := s.options
	if o.Driver != "" && localcluster.DriverName(o.Driver) != s.machines.Driver {
		return fmt.Errorf(`the cluster in %s has the driver %s; for one with %s, `+
			`use another --context, or run "keelson down --delete"`, s.cluster.Home, s.machines.Driver, o.Driver)
	}
	if err := s.machines.Check(o.hardware()); err != nil {
		return err
	}
	if o.Image != "" && len(o.missing(s.machines.Names())) == 0 {
		s.cluster.UI.Progress("The machines exist, and keep the image that they were made from.")
	}
	return nil
}

// run starts the machines that exist, since only a running cluster can issue the tokens for those that do not.
func (s startup) run(ctx context.Context, settings *config.File) error {
	o := s.options
	known, err := s.cluster.Home.Cluster()
	if err != nil {
		return fmt.Errorf(`the machines cannot be reached, and "keelson down --delete" removes them: %w`, err)
	}
	origin, err := s.origin(settings)
	if err != nil {
		return err
	}
	if o.ConfigFile != "" && known.Origin != origin {
		return fmt.Errorf(`the cluster was bootstrapped with another configuration than %s; `+
			`change it with "keelson config apply"`, o.ConfigFile)
	}
	if o.MemoryMiB != 0 {
		s.machines.MemoryMiB, s.machines.WorkerMemoryMiB = o.MemoryMiB, 0
	}
	if o.WorkerMemoryMiB != 0 {
		s.machines.WorkerMemoryMiB = o.WorkerMemoryMiB
	}
	if err := s.powerOnAll(ctx); err != nil {
		return err
	}
	missing := o.missing(s.machines.Names())
	if len(missing) == 0 {
		return nil
	}
	if err := s.grow(ctx, missing); err != nil {
		return err
	}
	return s.powerOnAll(ctx)
}

// powerOnAll records every machine's addresses in the home, and then starts the network and the machines.
func (s startup) powerOnAll(ctx context.Context) error {
	known, err := s.cluster.Home.Cluster()
	if err != nil {
		return err
	}
	for _, m := range s.machines.Machines {
		node := known.Node(m.Name)
		node.NodeAPI, node.Kubernetes = m.NodeAPI.String(), m.Kubernetes.String()
		known.Put(node)
		s.watch(node, m)
	}
	if err := s.machines.Save(); err != nil {
		return err
	}
	if err := s.cluster.Home.Save(known); err != nil {
		return err
	}
	if err := startNetwork(s.machines, s.options.Isolated); err != nil {
		return err
	}
	for _, m := range s.machines.Machines {
		if err := powerOn(ctx, s.cluster.UI, m, s.machines.MemoryOf(m), s.options.Clock); err != nil {
			return err
		}
	}
	return nil
}

// watch begins to follow a machine's console, unless it is followed already.
func (s startup) watch(node state.Node, m *localcluster.Machine) {
	if _, watched := s.watches[m.Name]; watched {
		return
	}
	console := m.Console()
	if m.PID() != 0 {
		console.Lines() // what it has printed so far is not shown again
	}
	s.watches[m.Name] = wait.Watch{Node: node, Timeout: s.options.Timeout, Machine: m, Console: console}
}
