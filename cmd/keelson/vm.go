package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/state"
)

const (
	localDir      = "local"
	whatDisksHold = "with all volumes, etcd data and backups there"
)

func openLocal(dir string) (*localcluster.Cluster, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return localcluster.Open(dir, self)
}

func (c *cli) local() (*localcluster.Cluster, error) {
	local, err := openLocal(c.home.Path(localDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf(`%w of local machines in %s; start one with "keelson up"`, state.ErrNoCluster, c.home)
	}
	return local, err
}

// lockLocal reads the machines under the home's lock, so that what is saved later leaves none of them out.
func (c *cli) lockLocal() (local *localcluster.Cluster, unlock func(), err error) {
	if _, err := c.local(); err != nil { // locking would create the home
		return nil, nil, err
	}
	if unlock, err = c.home.Lock(); err != nil {
		return nil, nil, err
	}
	if local, err = c.local(); err != nil {
		unlock()
		return nil, nil, err
	}
	return local, unlock, nil
}

func (c *cli) machine(name string) (*localcluster.Cluster, *localcluster.Machine, error) {
	local, err := c.local()
	if err != nil {
		return nil, nil, err
	}
	m, err := local.Machine(name)
	return local, m, err
}

// powerOn starts the network and the machines, unless they run. Isolation is never taken back.
func (c *cli) powerOn(
	ctx context.Context,
	local *localcluster.Cluster,
	isolate bool,
	machines ...*localcluster.Machine,
) error {
	if isolate && !local.Isolated {
		local.Isolated = true
		if err := local.Save(); err != nil {
			return err
		}
		if err := local.StopLAN(); err != nil {
			return err
		}
	}
	if err := local.StartLAN(); err != nil {
		return err
	}
	for _, m := range machines {
		options := driver.Options{
			MemoryMiB: local.MemoryOf(m),
			Clock:     c.clock.at,
			Say:       func(text string) { progress(m.Name + ": " + text) },
		}
		if err := m.Start(ctx, options); err != nil {
			return err
		}
	}
	return nil
}

type machineRow struct {
	Name string `json:"name"`
	// State is running or off.
	State      string `json:"state"`
	PID        int    `json:"pid"`
	Address    string `json:"address"`
	NodePorts  string `json:"nodePorts"`
	NodeAPI    string `json:"nodeAPI"`
	Kubernetes string `json:"kubernetes"`
	Isolated   bool   `json:"isolated"`
}

func (r machineRow) cells() []string {
	return []string{r.Name, r.State, r.Address, r.NodePorts, strconv.FormatBool(r.Isolated)}
}

func (c *cli) listMachines(context.Context, []string) (rows []machineRow, err error) {
	local, err := c.local()
	if err != nil {
		return nil, err
	}
	for _, m := range local.Machines {
		row := machineRow{
			m.Name,
			"running",
			m.PID(),
			m.Host.Addr().String(),
			m.Loopback.String(),
			m.NodeAPI.String(),
			m.Kubernetes.String(),
			local.Isolated,
		}
		if row.PID == 0 {
			row.State = "off"
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (c *cli) vm() *cobra.Command {
	onMachine := func(use, short string, run machineAction) *cobra.Command {
		return command(use, short, func(ctx context.Context, args []string) error {
			local, m, err := c.machine(args[0])
			if err != nil {
				return err
			}
			return run(ctx, local, m)
		})
	}
	var follow bool
	console := onMachine(
		"console NODE",
		"Print a machine's serial console since it was turned on",
		func(ctx context.Context, _ *localcluster.Cluster, m *localcluster.Machine) error {
			for reader, more := m.Console(), true; more; more = follow && pause(ctx) {
				for _, line := range reader.Lines() {
					fmt.Println(line)
				}
			}
			return nil
		},
	)
	console.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new lines")
	lan := command("lan FOLDER", "Be the virtual network", func(ctx context.Context, args []string) error {
		local, err := openLocal(args[0])
		if err != nil {
			return err
		}
		return local.ServeLAN(ctx)
	})
	lan.Hidden = true
	return group(
		&cobra.Command{Use: "vm", Short: "Handle the local cluster's machines"},
		console,
		lan,
		report("list", "List the machines", "NODE STATE ADDRESS NODEPORTS ISOLATED", c.listMachines),
		onMachine(
			"cut NODE",
			"Pull a machine's plug",
			func(_ context.Context, _ *localcluster.Cluster, m *localcluster.Machine) error { return m.Cut() },
		),
		command("delete NODE", "Delete a machine and its disk; the cluster is not told", c.underLock(c.deleteMachine)),
		command("start NODE", "Turn a machine on, without waiting for it", c.underLock(c.startMachine)),
	)
}

type machineAction func(context.Context, *localcluster.Cluster, *localcluster.Machine) error

// underLock returns a command's function that acts on the machine which its argument names.
func (c *cli) underLock(act machineAction) func(context.Context, []string) error {
	return func(ctx context.Context, args []string) error {
		local, unlock, err := c.lockLocal()
		if err != nil {
			return err
		}
		defer unlock()
		m, err := local.Machine(args[0])
		if err != nil {
			return err
		}
		return act(ctx, local, m)
	}
}

func (c *cli) deleteMachine(ctx context.Context, local *localcluster.Cluster, m *localcluster.Machine) error {
	if len(local.Machines) == 1 {
		return errors.New(`it is the last machine; use "keelson down --delete"`)
	}
	cluster, err := c.home.Cluster()
	if err != nil {
		return err
	}
	consequence := fmt.Sprintf("deletes the machine %s and all its data: the disk %s, %s",
		m.Name, m.Disk(), whatDisksHold)
	if err := c.confirm(ctx, consequence); err != nil {
		return err
	}
	// The machine goes first, so that one which stays keeps its secret.
	if err := local.Remove(m); err != nil {
		return err
	}
	cluster.Drop(m.Name)
	return c.home.Save(cluster)
}

func (c *cli) startMachine(ctx context.Context, local *localcluster.Cluster, m *localcluster.Machine) error {
	isolated, err := isolationIsAskedFor()
	if err != nil {
		return err
	}
	if err := local.CheckHost(); err != nil {
		return err
	}
	return c.powerOn(ctx, local, isolated, m)
}
