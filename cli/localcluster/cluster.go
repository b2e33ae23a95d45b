// Package localcluster runs clusters on one host: machines of a [driver.Driver] on a [lan.LAN], with no
// need for root. All that belongs to one cluster is in one folder:
//
//	machines.json        a "keelson-machines" document: the [Settings]
//	lan.lock, lan.log    the process that is the network
//	lan.sock             where that process takes orders
//	gateway/PORT.sock    if it exists, guests reach it at that TCP port of the gateway
//	NAME/seed.json       what a machine hands to Keelson
//	NAME/console.log     its console since power-on; console.log.old is the one before
//	NAME/net.sock        its network card
//
// Each driver lists what it adds. A process is running while it holds its lock file, which holds its ID.
package localcluster

import (
	"cmp"
	"context"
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
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/namespaces"
)

const (
	settingsFile = "machines.json"
	// A folder has one of these endings while it is being made, and once its deletion has been asked for.
	// Only such a folder is cleared away unasked.
	unfinished, condemned = ".new", ".deleted"
)

var format = atomicfile.Format[Settings]{Name: "keelson-machines", Version: 1}

// Settings is what a cluster remembers.
type Settings struct {
	Driver DriverName `json:"driver,omitempty"`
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
	// program is the keelson command.
	program string
	driver  driver.Driver
}

// A Plan describes a machine that is to be made.
type Plan struct {
	Name string
	// Image is the disk image that its disk starts as a copy of. With none it has no disk, and is for [qemu.StartAs].
	Image string
	Seed  []byte
}

// Open returns the cluster in dir, or an [os.ErrNotExist] if there is no such folder.
// The program is the keelson command, which the network and some drivers run as.
func Open(dir, program string) (*Cluster, error) {
	settings, err := format.Load(filepath.Join(dir, settingsFile))
	if errors.Is(err, os.ErrNotExist) && taken(dir) {
		return nil, fmt.Errorf(
			"%s has no %s, and may hold machines' disks; put that file back, or move the folder away",
			dir,
			settingsFile,
		)
	} else if err != nil {
		return nil, err
	}
	return newCluster(dir, program, settings)
}

func newCluster(dir, program string, settings Settings) (*Cluster, error) {
	settings.Driver = cmp.Or(settings.Driver, QEMU)
	d, err := OpenDriver(settings.Driver, dir, program)
	if err != nil {
		return nil, err
	}
	for _, m := range settings.Machines {
		m.dir, m.driver = filepath.Join(dir, m.Name), d
	}
	return &Cluster{Settings: settings, dir: dir, program: program, driver: d}, nil
}

// CheckHost names what the host lacks to run the cluster's machines.
func (c *Cluster) CheckHost() error { return c.driver.CheckHost() }

func taken(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// Create makes a cluster whose machines are off. Either all of it appears in dir, or none.
func Create(ctx context.Context, dir, program string, settings Settings, plans ...Plan) (*Cluster, error) {
	c, err := newCluster(dir+unfinished, program, settings)
	if err != nil {
		return nil, err
	}
	defer func() { _ = c.removeAll(c.dir) }() // what stays is cleared away by the next attempt
	if err := c.removeAll(c.dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Join(c.dir, "gateway"), 0o700); err != nil {
		return nil, err
	}
	if err := c.Add(ctx, plans...); err != nil {
		return nil, err
	}
	if err := os.Rename(c.dir, dir); err != nil {
		return nil, err
	}
	return Open(dir, program)
}

// MaxMachines leaves the upper half of the network to addresses that move.
const MaxMachines = 100

// Add makes more machines, which are off. Either all of them appear, or none.
// It refuses a name that has a folder, since the disk in that may hold data.
func (c *Cluster) Add(ctx context.Context, plans ...Plan) error {
	before := len(c.Machines)
	if before+len(plans) > MaxMachines {
		return fmt.Errorf("a local cluster has at most %d machines", MaxMachines)
	}
	for _, plan := range plans {
		if dir := filepath.Join(c.dir, plan.Name); taken(dir) {
			return fmt.Errorf("%s exists, and may hold a machine's disk; for a new %s, move it away", dir, plan.Name)
		}
	}
	if err := c.makeAll(ctx, plans); err != nil {
		errs := []error{err}
		for _, m := range c.Machines[before:] {
			errs = append(errs, c.removeAll(m.dir)) // it has never run
		}
		c.Machines = c.Machines[:before]
		return errors.Join(errs...)
	}
	return c.reloadLAN()
}

// makeAll gives the folders their names only once all are whole, so that a run which is cut short can be repeated.
func (c *Cluster) makeAll(ctx context.Context, plans []Plan) error {
	before := len(c.Machines)
	for _, plan := range plans {
		m, err := c.place(plan.Name)
		if err != nil {
			return err
		}
		m.dir = filepath.Join(c.dir, plan.Name+unfinished)
		if err := c.removeAll(m.dir); err != nil {
			return err
		}
		c.Machines = append(c.Machines, m)
		if err := m.create(ctx, plan); err != nil {
			return err
		}
	}
	for _, m := range c.Machines[before:] {
		dir := filepath.Join(c.dir, m.Name)
		if err := os.Rename(m.dir, dir); err != nil {
			return err
		}
		m.dir = dir
	}
	return c.Save()
}

// place returns a machine with free addresses and ports.
func (c *Cluster) place(name string) (m *Machine, err error) {
	m = &Machine{Name: name, Host: 10, driver: c.driver}
	for slices.ContainsFunc(c.Machines, func(other *Machine) bool { return other.Host == m.Host }) {
		m.Host++
	}
	// Loopback addresses of its own keep the cluster's ports apart from other clusters'.
	loopback := [4]byte{127}
	rand.Read(loopback[1:3])
	if loopback[1] = 64 + loopback[1]%128; len(c.Machines) > 0 {
		loopback = c.Machines[0].Loopback.As4()
	}
	loopback[3] = byte(m.Host)
	m.Loopback = netip.AddrFrom4(loopback)
	if m.NodeAPI, err = freePort(m.Loopback, client.Port); err != nil {
		return nil, err
	}
	m.Kubernetes, err = freePort(m.Loopback, layout.APIServerPort)
	return m, err
}

// Remove cuts a machine's power, and deletes it with its disk.
func (c *Cluster) Remove(m *Machine) error {
	if err := m.Cut(); err != nil {
		return err
	}
	c.Machines = slices.DeleteFunc(c.Machines, func(other *Machine) bool { return other == m })
	if err := c.Save(); err != nil {
		return err
	}
	if err := c.discard(m.dir); err != nil {
		return err
	}
	return c.reloadLAN()
}

// removeAll does not go by the cluster's driver, since an earlier cluster may have left the folder.
func (c *Cluster) removeAll(dir string) error { return namespaces.RemoveAll(c.program, dir) }

// HasRemains reports whether the making or the deletion of a cluster in dir was cut short.
func HasRemains(dir string) bool { return taken(dir+unfinished) || taken(dir+condemned) }

// RemoveRemains removes what that has left. None of it has a machine that runs, or data that is wanted.
func RemoveRemains(dir, program string) error {
	if err := namespaces.RemoveAll(program, dir+unfinished); err != nil {
		return err
	}
	return namespaces.RemoveAll(program, dir+condemned)
}

// discard frees a folder's name in one step, so that half of one is never taken for damage.
func (c *Cluster) discard(dir string) error {
	if err := c.removeAll(dir + condemned); err != nil {
		return err
	}
	if err := os.Rename(dir, dir+condemned); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return c.removeAll(dir + condemned)
}

// reloadLAN has the network, if it runs, follow the saved list of machines.
func (c *Cluster) reloadLAN() error {
	if c.lan().PID() == 0 {
		return nil
	}
	return c.order(order{Reload: true})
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

// Names returns those of the machines.
func (c *Cluster) Names() (names []string) {
	for _, m := range c.Machines {
		names = append(names, m.Name)
	}
	return names
}

// Machine returns the named machine.
func (c *Cluster) Machine(name string) (*Machine, error) {
	if i := slices.Index(c.Names(), name); i >= 0 {
		return c.Machines[i], nil
	}
	return nil, fmt.Errorf("there is no machine %q; there are: %s", name, strings.Join(c.Names(), ", "))
}

// Unlisted returns the folders that hold a disk, and are none of the machines'. [Cluster.Delete] removes them too.
func (c *Cluster) Unlisted() (names []string, err error) {
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		name := entry.Name()
		disk := c.driver.Disk(driver.Machine{Dir: filepath.Join(c.dir, name)})
		if entry.IsDir() && !slices.Contains(c.Names(), name) && taken(disk) {
			names = append(names, name)
		}
	}
	return names, err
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
	if err := c.discard(c.dir); err != nil {
		return err
	}
	return RemoveRemains(c.dir, c.program)
}
