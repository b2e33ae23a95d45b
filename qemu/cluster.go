// Package qemu runs local clusters: virtual machines on a [lan.LAN], with no
// need for root. All that belongs to one cluster is in one folder:
//
//	machines.json        a "keelson-machines" document: the [Settings]
//	lan.lock, lan.log    the process that is the network
//	lan.sock             where that process takes orders
//	gateway/PORT.sock    if it exists, guests reach it at that TCP port of the gateway
//	NAME/disk.raw        a machine's disk, sparse
//	NAME/firmware.fd     its UEFI variables
//	NAME/seed.json       what its firmware hands to Keelson
//	NAME/console.log     its serial console since power-on; console.log.old is the one before
//	NAME/qemu.lock, qemu.log, qmp.sock, net.sock
//
// A process is running while it holds its lock file, which holds its ID.
package qemu

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
)

const settingsFile = "machines.json"

var format = durable.Format[Settings]{Name: "keelson-machines", Version: 1}

// Settings is what a cluster remembers.
type Settings struct {
	// Isolated keeps all of the guests' traffic on the virtual network.
	Isolated  bool `json:"isolated"`
	MemoryMiB int  `json:"memoryMiB"`
	// WorkerMemoryMiB, unless it is 0, takes its place for the machines that are named as workers.
	WorkerMemoryMiB int        `json:"workerMemoryMiB,omitempty"`
	Machines        []*Machine `json:"machines"`
}

// MemoryOf returns the MiB that a machine gets when it is turned on.
func (s Settings) MemoryOf(m *Machine) int {
	if s.WorkerMemoryMiB != 0 && strings.HasPrefix(m.Name, "worker-") {
		return s.WorkerMemoryMiB
	}
	return s.MemoryMiB
}

// A Cluster is a folder of machines.
type Cluster struct {
	Settings
	dir string
}

// A Plan describes a machine that is to be made.
type Plan struct {
	Name string
	// Image is the disk image that its disk starts as a copy of. With none it has no disk, and is for [Machine.StartAs].
	Image string
	Seed  []byte
}

// Open returns the cluster in dir, or an [os.ErrNotExist].
func Open(dir string) (*Cluster, error) {
	settings, err := format.Load(filepath.Join(dir, settingsFile))
	if err != nil {
		return nil, err
	}
	for _, m := range settings.Machines {
		m.dir = filepath.Join(dir, m.Name)
	}
	return &Cluster{settings, dir}, nil
}

// Create makes a cluster whose machines are off. Either all of it appears in dir, or none.
func Create(dir string, settings Settings, plans ...Plan) (*Cluster, error) {
	c := &Cluster{settings, dir + ".new"}
	defer os.RemoveAll(c.dir)
	if err := errors.Join(os.RemoveAll(c.dir), os.MkdirAll(filepath.Join(c.dir, "gateway"), 0o700)); err != nil {
		return nil, err
	}
	if err := c.Add(plans...); err != nil {
		return nil, err
	}
	if err := os.Rename(c.dir, dir); err != nil {
		return nil, err
	}
	return Open(dir)
}

// MaxMachines leaves the upper half of the network to addresses that move.
const MaxMachines = 100

// Add makes more machines, which are off. Either all of them appear, or none.
func (c *Cluster) Add(plans ...Plan) error {
	// Loopback addresses of its own keep the cluster's ports apart from other clusters'.
	loopback := [4]byte{127}
	rand.Read(loopback[1:3])
	if loopback[1] = 64 + loopback[1]%128; len(c.Machines) > 0 {
		loopback = c.Machines[0].Loopback.As4()
	}
	for _, plan := range plans {
		m := &Machine{Name: plan.Name, Host: 10, dir: filepath.Join(c.dir, plan.Name)}
		for slices.ContainsFunc(c.Machines, func(other *Machine) bool { return other.Host == m.Host }) {
			m.Host++
		}
		if len(c.Machines) >= MaxMachines {
			return fmt.Errorf("a local cluster has at most %d machines", MaxMachines)
		}
		loopback[3] = byte(m.Host)
		m.Loopback = netip.AddrFrom4(loopback)
		var err1, err2 error
		m.NodeAPI, err1 = freePort(m.Loopback, client.Port)
		m.Kubernetes, err2 = freePort(m.Loopback, layout.APIServerPort)
		if err := errors.Join(err1, err2, os.RemoveAll(m.dir), m.create(plan)); err != nil {
			return err
		}
		c.Machines = append(c.Machines, m)
	}
	return c.saveMachines()
}

// Remove cuts a machine's power, and deletes it with its disk.
func (c *Cluster) Remove(m *Machine) error {
	if err := m.Cut(); err != nil {
		return err
	}
	c.Machines = slices.DeleteFunc(c.Machines, func(other *Machine) bool { return other == m })
	if err := c.saveMachines(); err != nil {
		return err
	}
	return os.RemoveAll(m.dir)
}

func (c *Cluster) saveMachines() error {
	if err := c.Save(); err != nil || c.lan().pid() == 0 {
		return err
	}
	// A network that an earlier release started takes no orders, and is started afresh.
	if c.order(order{Reload: true}) != nil {
		return c.StopLAN()
	}
	return nil
}

// freePort returns the first port from the usual one on that nothing listens at.
func freePort(addr netip.Addr, usual uint16) (address netip.AddrPort, err error) {
	for port := usual; port < usual+100; port++ {
		address = netip.AddrPortFrom(addr, port)
		var listener net.Listener
		if listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address)); err == nil {
			return address, listener.Close()
		}
	}
	return address, err
}

// Save stores the settings. Each takes effect when what it concerns is next started.
func (c *Cluster) Save() error { return format.Save(filepath.Join(c.dir, settingsFile), c.Settings) }

// Machine returns the named machine.
func (c *Cluster) Machine(name string) (*Machine, error) {
	var names []string
	for _, m := range c.Machines {
		if m.Name == name {
			return m, nil
		}
		names = append(names, m.Name)
	}
	return nil, fmt.Errorf("there is no machine %q; there are: %s", name, strings.Join(names, ", "))
}

// Delete cuts the power to everything, and removes the folder.
func (c *Cluster) Delete() error {
	errs := []error{c.StopLAN()}
	for _, m := range c.Machines {
		errs = append(errs, m.Cut())
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return os.RemoveAll(c.dir)
}
