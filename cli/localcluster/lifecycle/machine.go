package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

const notForwarded = ": its NodePorts are not forwarded: "

// A Row describes one machine.
type Row struct {
	Name string `json:"name"`
	// State is running or off.
	State      string `json:"state"`
	PID        int    `json:"pid"`
	Address    string `json:"address"`
	NodePorts  string `json:"nodePorts"`
	NodeAPI    string `json:"nodeAPI"`
	Kubernetes string `json:"kubernetes"`
	Isolated   bool   `json:"isolated"`
	// NodePortsProblem says why the NodePorts are not forwarded. It is empty if they are.
	NodePortsProblem string `json:"nodePortsProblem"`
}

// Header names the columns of a [Row].
const Header = "NODE STATE ADDRESS NODEPORTS ISOLATED"

// Cells returns the row's columns.
func (r Row) Cells() []string {
	return []string{r.Name, r.State, r.Address, r.NodePorts, strconv.FormatBool(r.Isolated)}
}

// Notes returns the lines for below the table.
func (r Row) Notes() []string {
	if r.NodePortsProblem == "" {
		return nil
	}
	return []string{r.Name + notForwarded + r.NodePortsProblem}
}

// List returns a row for each of the home's machines.
func List(home state.Home) ([]Row, error) {
	machines, err := Open(home)
	if err != nil {
		return nil, err
	}
	var rows []Row
	for _, m := range machines.Machines {
		row := Row{
			Name:             m.Name,
			State:            "running",
			PID:              m.PID(),
			Address:          m.Host.Addr().String(),
			NodePorts:        m.Loopback.String(),
			NodeAPI:          m.NodeAPI.String(),
			Kubernetes:       m.Kubernetes.String(),
			Isolated:         machines.Isolated,
			NodePortsProblem: m.WhyNoNodePorts(),
		}
		if row.PID == 0 {
			row.State = "off"
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// Machine returns one of the home's machines. It takes no lock.
func Machine(home state.Home, name string) (*localcluster.Machine, error) {
	machines, err := Open(home)
	if err != nil {
		return nil, err
	}
	return machines.Machine(name)
}

// onMachine calls act with the named machine, under the home's lock.
func onMachine(home state.Home, name string, act func(*localcluster.Cluster, *localcluster.Machine) error) error {
	machines, unlock, err := openLocked(home)
	if err != nil {
		return err
	}
	defer unlock()
	m, err := machines.Machine(name)
	if err != nil {
		return err
	}
	return act(machines, m)
}

// StartMachine turns a machine on, and the network if that is down. It does not wait for the node.
func StartMachine(ctx context.Context, home state.Home, u ui.UI, name string) error {
	return onMachine(home, name, func(machines *localcluster.Cluster, m *localcluster.Machine) error {
		isolated, err := isolatedByEnvironment()
		if err != nil {
			return err
		}
		if err := machines.Check(driver.Options{}); err != nil {
			return err
		}
		if err := startNetwork(machines, isolated); err != nil {
			return err
		}
		return powerOn(ctx, u, m, machines.MemoryOf(m), time.Time{})
	})
}

// DeleteMachine deletes a machine with its disk, if the user agrees. Its node stays a member of the cluster.
func DeleteMachine(ctx context.Context, home state.Home, u ui.UI, name string) error {
	return onMachine(home, name, func(machines *localcluster.Cluster, m *localcluster.Machine) error {
		if len(machines.Machines) == 1 {
			return errors.New(`it is the last machine; use "keelson down --delete"`)
		}
		known, err := home.Cluster()
		if err != nil {
			return err
		}
		const consequence = "deletes the machine %s and all its data: the disk %s, " + whatDisksHold
		if err := u.Confirm(ctx, fmt.Sprintf(consequence, name, m.Disk())); err != nil {
			return err
		}
		// The machine goes first, so that the home keeps the secret of one that could not be removed.
		if err := machines.Remove(m); err != nil {
			return err
		}
		known.Drop(name)
		return home.Save(known)
	})
}
