package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/namespaces"
	"github.com/keelson-os/keelson/cli/state"
)

const (
	firstController  = "controller-1"
	driverVariable   = "KEELSON_DRIVER"
	isolatedVariable = "KEELSON_ISOLATED"
	defaultMemory    = 2048
	minMemory        = 512
	minWorkerMemory  = 384
	maxMemory        = 1 << 20
	// emulatedSlowdown stretches a node's deadlines unless the configuration does.
	emulatedSlowdown = 4
)

type upOptions struct {
	controllers, workers int
	memory, workerMemory int
	config, image        string
	isolated             bool
	// driver is "" unless --driver was given.
	driver string
	// counted says that --controllers was given. Otherwise a first controller that was deleted stays so.
	counted bool
	timeout time.Duration
}

func (c *cli) up() *cobra.Command {
	o := upOptions{timeout: startTimeout}
	var cmd *cobra.Command
	cmd = command(
		"up",
		"Start a local cluster, or start what is stopped of it",
		func(ctx context.Context, _ []string) error {
			o.counted = cmd.Flags().Changed("controllers")
			settings, err := readConfig(o.config)
			if err != nil {
				return err
			}
			if err := o.check(); err != nil {
				return err
			}
			watches, err := c.bringUp(ctx, o, settings)
			if err != nil {
				return err
			}
			all, ctx := errgroup.WithContext(ctx)
			for _, w := range watches {
				all.Go(func() error { return named(w.node.Name, c.awaitReady(ctx, w)) })
			}
			if err := all.Wait(); err != nil {
				return err
			}
			for _, w := range watches {
				progress(fmt.Sprintf("%s: its NodePorts are at %s", w.node.Name, w.machine.Loopback))
			}
			progress(`The cluster is up. Try "keelson kubectl get nodes".`)
			return nil
		},
	)
	flags := cmd.Flags()
	flags.IntVar(&o.controllers, "controllers", 1, "have controller-1 to controller-N, which run pods too")
	flags.IntVar(&o.workers, "workers", 0, "have worker-1 to worker-N")
	flags.StringVar(&o.driver, "driver", "", driverUsage)
	flags.StringVar(&o.config, "config", "", "a new cluster's configuration")
	flags.StringVar(&o.image, "image", "", "new machines' disk image (default: keelson-amd64.raw beside this command)")
	flags.IntVar(
		&o.memory,
		"memory",
		0,
		fmt.Sprintf("each machine's memory in MiB (default: as before, at first %d)", defaultMemory),
	)
	flags.IntVar(&o.workerMemory, "worker-memory", 0, "that of each worker, where it is to differ (default: as before)")
	flags.BoolVar(
		&o.isolated,
		"isolated",
		false,
		"keep all of the guests' traffic on the virtual network, from now on; also "+isolatedVariable+"=1",
	)
	flags.Var(
		&c.clock,
		"clock",
		"what the hardware clocks of the machines that are turned on show, in UTC (default: the host's time)",
	)
	flags.Var((*duration)(&o.timeout), "timeout", "how long to wait for a node to be ready")
	return cmd
}

func (o *upOptions) check() error {
	switch {
	case o.controllers < 1 || o.controllers > config.MaxControllers:
		return fmt.Errorf("--controllers is %d, and must be from 1 to %d", o.controllers, config.MaxControllers)
	case o.workers < 0 || o.controllers+o.workers > localcluster.MaxMachines:
		return fmt.Errorf(
			"--workers is %d, and must be from 0 to %d",
			o.workers,
			localcluster.MaxMachines-o.controllers,
		)
	case o.memory != 0 && (o.memory < minMemory || o.memory > maxMemory):
		return fmt.Errorf("--memory is %d, and must be from %d to %d MiB", o.memory, minMemory, maxMemory)
	case o.workerMemory != 0 && (o.workerMemory < minWorkerMemory || o.workerMemory > maxMemory):
		return fmt.Errorf(
			"--worker-memory is %d, and must be from %d to %d MiB",
			o.workerMemory,
			minWorkerMemory,
			maxMemory,
		)
	case o.image != "":
		return localcluster.CheckImage(o.image)
	}
	return nil
}

func isolationIsAskedFor() (bool, error) {
	isolated, err := strconv.ParseBool(cmp.Or(os.Getenv(isolatedVariable), "0"))
	if err != nil {
		return false, fmt.Errorf("%s is %q, and must be 1 or 0", isolatedVariable, os.Getenv(isolatedVariable))
	}
	return isolated, nil
}

// bringUp leaves every machine turned on. Each step can be repeated, so a run
// that was interrupted is finished by the next.
func (c *cli) bringUp(ctx context.Context, o upOptions, settings *config.File) ([]*watch, error) {
	isolated, err := isolationIsAskedFor()
	if err != nil {
		return nil, err
	}
	if err := c.checkDriver(o); err != nil {
		return nil, err
	}
	unlock, err := c.home.Lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	local, err := openLocal(c.home.Path(localDir))
	if errors.Is(err, fs.ErrNotExist) {
		local, err = c.create(ctx, o, settings.Clone())
	} else if err == nil && o.image != "" && len(o.missing(local)) == 0 {
		progress("The machines exist, and keep the image that they were made from.")
	}
	if err != nil {
		return nil, err
	}
	cluster, err := c.home.Cluster()
	if err != nil {
		return nil, fmt.Errorf(`the machines cannot be reached, and "keelson down --delete" removes them: %w`, err)
	}
	if o.config != "" && cluster.Origin != origin(settings) {
		return nil, fmt.Errorf(
			`the cluster was founded with another configuration than %s; change it with "keelson config apply"`,
			o.config,
		)
	}
	if o.memory != 0 {
		local.MemoryMiB, local.WorkerMemoryMiB = o.memory, 0
	}
	local.WorkerMemoryMiB = cmp.Or(o.workerMemory, local.WorkerMemoryMiB)
	watches := map[string]*watch{}
	start := func() error {
		if cluster, err = c.home.Cluster(); err != nil {
			return err
		}
		for _, m := range local.Machines {
			node := cluster.Node(m.Name)
			node.NodeAPI, node.Kubernetes = m.NodeAPI.String(), m.Kubernetes.String()
			if cluster.Put(node); watches[m.Name] == nil {
				watches[m.Name] = &watch{node: node, timeout: o.timeout, machine: m, console: m.Console()}
				if m.PID() != 0 {
					watches[m.Name].console.Lines() // what it said before is no news
				}
			}
		}
		if err := local.Save(); err != nil {
			return err
		}
		if err := c.home.Save(cluster); err != nil {
			return err
		}
		return c.powerOn(ctx, local, o.isolated || isolated, local.Machines...)
	}
	if err = start(); err == nil && len(o.missing(local)) > 0 {
		if err = c.grow(ctx, o, local, *watches[local.Machines[0].Name]); err == nil {
			err = start()
		}
	}
	return slices.SortedFunc(
		maps.Values(watches),
		func(a, b *watch) int { return cmp.Compare(a.machine.Host, b.machine.Host) },
	), err
}

func origin(settings *config.File) string {
	hash := sha256.New()
	for _, document := range settings.Documents() {
		hash.Write(document)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (c *cli) create(ctx context.Context, o upOptions, settings *config.File) (*localcluster.Cluster, error) {
	if old, err := c.home.Cluster(); err == nil && !old.Local {
		return nil, fmt.Errorf("%s holds a cluster that is not local; set %s to another folder", c.home, state.Variable)
	} else if err != nil && !errors.Is(err, state.ErrNoCluster) {
		return nil, err
	}
	image, err := findImage(o.image)
	if err != nil {
		return nil, err
	}
	if _, err := foundingSettings(firstController, settings); err != nil { // before the trial boot, which is slow
		return nil, err
	}
	name := o.newDriver()
	d, err := c.openDriver(name)
	if err != nil {
		return nil, err
	}
	if name == localcluster.QEMU {
		progress("Finding out whether KVM works")
	}
	emulated, err := d.Emulated(ctx, image)
	if err != nil {
		return nil, err
	}
	cluster := state.Cluster{Local: true, Secret: rand.Text(), Origin: origin(settings)}
	if emulated {
		settings.Cluster.Slowdown = cmp.Or(settings.Cluster.Slowdown, emulatedSlowdown)
	}
	if name == localcluster.Namespaces && !namespaces.HasWireGuard() {
		if err := avoidWireGuard(&settings.Cluster.Kubernetes); err != nil {
			return nil, err
		}
	}
	progress("Making the keys and the disk of " + firstController)
	seed, err := c.foundingSeed(firstController, cluster.Secret, settings)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// The secret is saved first, since a machine is heard only with it.
	if err := c.home.Replace(cluster); err != nil {
		return nil, err
	}
	first := localcluster.Plan{Name: firstController, Image: image, Seed: seed}
	machines := localcluster.Settings{Driver: name, MemoryMiB: defaultMemory}
	local, err := localcluster.Create(ctx, c.home.Path(localDir), self, machines, first)
	if err != nil {
		// A cluster with no machine would only keep the home from being used for another.
		forgetErr := c.home.Forget()
		return nil, errors.Join(err, forgetErr)
	}
	return local, nil
}
