package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/qemu"
)

const (
	localDir        = "local"
	acceleratorFile = "accelerator.json"
)

func (c *cli) local() (*qemu.Cluster, error) {
	local, err := qemu.Open(c.home.Path(localDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf(`%w under QEMU in %s; start one with "keelson up"`, home.ErrNoCluster, c.home)
	}
	return local, err
}

func (c *cli) machine(name string) (*qemu.Cluster, *qemu.Machine, error) {
	local, err := c.local()
	if err != nil {
		return nil, nil, err
	}
	m, err := local.Machine(name)
	return local, m, err
}

// powerOn starts the network and the machines, unless they run. Isolation is never taken back.
func (c *cli) powerOn(ctx context.Context, local *qemu.Cluster, isolate bool, machines ...*qemu.Machine) error {
	if isolate && !local.Isolated {
		local.Isolated = true
		if err := errors.Join(local.Save(), local.StopLAN()); err != nil {
			return err
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := local.StartLAN(self, "vm", "lan", c.home.Path(localDir)); err != nil {
		return err
	}
	for _, m := range machines {
		if m.PID() != 0 {
			continue
		}
		accelerator, err := qemu.FindAccelerator(ctx, c.home.Path(acceleratorFile), m.Disk())
		if err != nil {
			return err
		}
		if accelerator.KVM {
			progress(m.Name + ": powering on, with KVM")
		} else {
			progress(m.Name + ": powering on under emulation, which takes minutes; no KVM: " + accelerator.Reason)
		}
		if err := m.Start(ctx, accelerator, local.MemoryOf(m), c.clock.at); err != nil {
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
		row := machineRow{m.Name, "running", m.PID(), m.Host.Addr().String(), m.Loopback.String(), m.NodeAPI.String(), m.Kubernetes.String(), local.Isolated}
		if row.PID == 0 {
			row.State = "off"
		}
		rows = append(rows, row)
	}
	return rows, nil
}

func (c *cli) vm() *cobra.Command {
	onMachine := func(use, short string, run func(context.Context, *qemu.Cluster, *qemu.Machine) error) *cobra.Command {
		return command(use, short, func(ctx context.Context, args []string) error {
			local, m, err := c.machine(args[0])
			if err != nil {
				return err
			}
			return run(ctx, local, m)
		})
	}
	var follow bool
	console := onMachine("console NODE", "Print a machine's serial console since it was turned on", func(ctx context.Context, _ *qemu.Cluster, m *qemu.Machine) error {
		for reader, more := m.Console(), true; more; more = follow && pause(ctx) {
			for _, line := range reader.Lines() {
				fmt.Println(line)
			}
		}
		return nil
	})
	console.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing new lines")
	lan := command("lan FOLDER", "Be the virtual network", func(ctx context.Context, args []string) error {
		local, err := qemu.Open(args[0])
		if err != nil {
			return err
		}
		return local.ServeLAN(ctx)
	})
	lan.Hidden = true
	return group(&cobra.Command{Use: "vm", Short: "Handle the local cluster's machines"}, console, lan,
		report("list", "List the machines", "NODE STATE ADDRESS NODEPORTS ISOLATED", c.listMachines),
		onMachine("cut NODE", "Pull a machine's plug", func(_ context.Context, _ *qemu.Cluster, m *qemu.Machine) error { return m.Cut() }),
		onMachine("delete NODE", "Delete a machine and its disk; the cluster is not told", func(ctx context.Context, local *qemu.Cluster, m *qemu.Machine) error {
			if len(local.Machines) == 1 {
				return errors.New(`it is the last machine; use "keelson down --delete"`)
			}
			if err := c.confirm(ctx, "deletes the machine "+m.Name+" and all its data"); err != nil {
				return err
			}
			if err := c.home.Edit(func(cluster *home.Cluster) { cluster.Drop(m.Name) }); err != nil {
				return err
			}
			return local.Remove(m)
		}),
		onMachine("start NODE", "Turn a machine on, without waiting for it", func(ctx context.Context, local *qemu.Cluster, m *qemu.Machine) error {
			isolated, err := isolationIsAskedFor()
			if err != nil {
				return err
			}
			unlock, err := c.home.Lock()
			if err != nil {
				return err
			}
			defer unlock()
			return c.powerOn(ctx, local, isolated, m)
		}))
}
