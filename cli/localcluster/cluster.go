// Package localcluster runs clusters on one host: machines of a [driver.Driver] on a [lan.LAN], with no
// need for root. All that belongs to one cluster is in one directory:
//
//	machines.json        a "keelson-machines" document: the [Settings]
//	lan.lock, lan.log    the process that is the network
//	lan.sock             where that process takes requests
//	gateway/PORT.sock    if it exists, guests reach it at that TCP port of the gateway
//	NAME/seed.json       what a machine hands to Keelson
//	NAME/console.log     its console since power-on; console.log.old is the one before
//	NAME/net.sock        its NIC
//	NAME/no-nodeports    if it exists, why its NodePorts are not forwarded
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
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/cli/localcluster/namespaces"
)

const (
	settingsFile = "machines.json"
	// A directory has one of these endings while it is being made, and once its deletion has been asked for.
	// Only such a directory is removed without asking the user.
	newSuffix     = ".new"
	deletedSuffix = ".deleted"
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

// A Cluster is a directory of machines.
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
	// DiskBytes, unless it is 0, is the least size of its disk.
	DiskBytes int64
}

// Open returns the cluster in dir, or an [os.ErrNotExist] if there is no such directory.
// The program is the keelson command, which the network and some drivers run as.
func Open(dir, program string) (*Cluster, error) {
	settings, err := format.Load(filepath.Join(dir, settingsFile))
	if errors.Is(err, os.ErrNotExist) && exists(dir) {
		return nil, fmt.Errorf("%s has no %s, and may hold machines' disks; "+
			"put that file back, or move the directory away", dir, settingsFile)
	}
	if err != nil {
		return nil, err
	}
	return New(dir, program, settings)
}

// Check refuses options that the cluster's driver cannot honour, and names what the host lacks to run machines.
func (c *Cluster) Check(o driver.Options) error {
	if err := c.driver.CheckOptions(o); err != nil {
		return err
	}
	return c.driver.CheckHost()
}

// Probe finds out what machines of a disk image will lack on this host. It calls say before a step that is slow.
func (c *Cluster) Probe(ctx context.Context, image string, say func(string)) (driver.Limits, error) {
	return c.driver.Probe(ctx, image, say)
}

// Exists reports whether anything is at dir, be it a cluster or what is left of a damaged one.
func Exists(dir string) bool { return exists(dir) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// New returns a cluster that has no machines and no directory yet, whose driver can already be asked.
// [Cluster.Create] makes it in dir.
func New(dir, program string, settings Settings) (*Cluster, error) {
	settings.Driver = cmp.Or(settings.Driver, QEMU)
	d, err := OpenDriver(settings.Driver, dir, program)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Settings: settings, program: program, driver: d}
	c.setDir(dir)
	return c, nil
}

func (c *Cluster) setDir(dir string) {
	c.dir = dir
	for _, m := range c.Machines {
		m.dir = filepath.Join(dir, m.Name)
		m.driver = c.driver
	}
}

// Create is [New] followed by [Cluster.Create].
func Create(ctx context.Context, dir, program string, settings Settings, plans ...Plan) (*Cluster, error) {
	c, err := New(dir, program, settings)
	if err != nil {
		return nil, err
	}
	if err := c.Create(ctx, plans...); err != nil {
		return nil, err
	}
	return c, nil
}

// Create makes the cluster's directory, with machines that are off. Either all of it appears, or none.
func (c *Cluster) Create(ctx context.Context, plans ...Plan) error {
	dir, temporary := c.dir, c.dir+newSuffix
	if err := c.removeAll(temporary); err != nil {
		return err
	}
	defer func() { _ = c.removeAll(temporary) }() // what stays is removed by the next attempt
	if err := os.MkdirAll(filepath.Join(temporary, "gateway"), 0o700); err != nil {
		return err
	}
	c.setDir(temporary)
	defer c.setDir(dir)
	if err := c.Add(ctx, plans...); err != nil {
		return err
	}
	return os.Rename(temporary, dir)
}

// MaxMachines leaves the upper half of the network to addresses that move.
const MaxMachines = 100

// firstHost is the first machine's place on the network.
const firstHost lan.Host = 10

// Add makes more machines, which are off. Either all of them appear, or none.
// It refuses a name that has a directory, since the disk in that may hold data.
func (c *Cluster) Add(ctx context.Context, plans ...Plan) error {
	before := len(c.Machines)
	if before+len(plans) > MaxMachines {
		return fmt.Errorf("a local cluster has at most %d machines", MaxMachines)
	}
	for _, plan := range plans {
		if dir := filepath.Join(c.dir, plan.Name); exists(dir) {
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

// makeAll gives the directories their names only once all are whole, so that a run which is cut short can be repeated.
func (c *Cluster) makeAll(ctx context.Context, plans []Plan) error {
	before := len(c.Machines)
	for _, plan := range plans {
		m, err := c.newMachine(plan.Name)
		if err != nil {
			return err
		}
		m.dir = filepath.Join(c.dir, plan.Name+newSuffix)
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

// newMachine returns a machine with free addresses and ports.
func (c *Cluster) newMachine(name string) (*Machine, error) {
	host := firstHost
	for slices.ContainsFunc(c.Machines, func(other *Machine) bool { return other.Host == host }) {
		host++
	}
	loopback := c.loopbackOf(host)
	nodeAPI, err := freePort(loopback, client.Port)
	if err != nil {
		return nil, err
	}
	kubernetes, err := freePort(loopback, layout.APIServerPort)
	if err != nil {
		return nil, err
	}
	return &Machine{
		Name:       name,
		Host:       host,
		Loopback:   loopback,
		NodeAPI:    nodeAPI,
		Kubernetes: kubernetes,
		driver:     c.driver,
	}, nil
}

// loopbackOf returns an address in the cluster's own /24 of 127.0.0.0/8, which keeps its ports apart from those of
// other clusters. The first machine picks that network at random.
func (c *Cluster) loopbackOf(host lan.Host) netip.Addr {
	var address [4]byte
	if len(c.Machines) > 0 {
		address = c.Machines[0].Loopback.As4()
	} else {
		rand.Read(address[:])
		address[0], address[1] = 127, 64+address[1]%128
	}
	address[3] = byte(host)
	return netip.AddrFrom4(address)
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

// removeAll always allows for the disks of namespaces, since a cluster with that driver may have left the directory.
func (c *Cluster) removeAll(dir string) error { return namespaces.RemoveAll(c.program, dir) }

// HasRemains reports whether the making or the deletion of a cluster in dir was cut short.
func HasRemains(dir string) bool { return exists(dir+newSuffix) || exists(dir+deletedSuffix) }

// RemoveRemains removes what that has left. None of it has a machine that runs, or data that is wanted.
func RemoveRemains(dir, program string) error {
	if err := namespaces.RemoveAll(program, dir+newSuffix); err != nil {
		return err
	}
	return namespaces.RemoveAll(program, dir+deletedSuffix)
}

// discard renames a directory before it removes it, so that a half-removed one is never taken for a damaged one.
func (c *Cluster) discard(dir string) error {
	if err := c.removeAll(dir + deletedSuffix); err != nil {
		return err
	}
	if err := os.Rename(dir, dir+deletedSuffix); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return c.removeAll(dir + deletedSuffix)
}

// reloadLAN has the network, if it runs, follow the saved list of machines.
func (c *Cluster) reloadLAN() error {
	if c.lan().PID() == 0 {
		return nil
	}
	return c.send(request{Reload: true})
}

// freePort returns the first port from the usual one on that nothing listens at.
func freePort(addr netip.Addr, usual uint16) (address netip.AddrPort, err error) {
	for port := usual; port < usual+100; port++ {
		address = netip.AddrPortFrom(addr, port)
		var listener net.Listener
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		if err == nil {
			return address, listener.Close()
		}
	}
	return address, err
}

// Save stores the settings. Each takes effect when what it concerns is next started.
func (c *Cluster) Save() error { return format.Save(filepath.Join(c.dir, settingsFile), c.Settings) }

// Names returns the machines' names.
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

// Unlisted returns the directories that hold a disk, and are none of the machines'. [Cluster.Delete] removes them too.
func (c *Cluster) Unlisted() (names []string, err error) {
	entries, err := os.ReadDir(c.dir)
	for _, entry := range entries {
		name := entry.Name()
		disk := c.driver.Disk(driver.Machine{Dir: filepath.Join(c.dir, name)})
		if entry.IsDir() && !slices.Contains(c.Names(), name) && exists(disk) {
			names = append(names, name)
		}
	}
	return names, err
}

// Delete cuts the power to everything, and removes the directory.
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
