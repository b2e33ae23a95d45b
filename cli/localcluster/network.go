package localcluster

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/miekg/dns"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
)

const (
	// lanIsUp is the line by which the network's process signals that it is ready. It is a protocol: do not reword it.
	lanIsUp = "the network is up"
)

func (c *Cluster) lan() driver.Daemon { return driver.Daemon(filepath.Join(c.dir, "lan")) }

// StartLAN starts the network unless it runs. Its process, "keelson vm lan", calls [Cluster.ServeLAN].
func (c *Cluster) StartLAN() error {
	process := c.lan()
	if process.PID() != 0 {
		return nil
	}
	args := []string{"--context", "default", "vm", "lan", c.dir}
	if err := process.Start(exec.Command(c.program, args...)); err != nil { //nolint:noctx // it outlives every context
		return fmt.Errorf("start the virtual network: %w", err)
	}
	if err := process.Await(func() bool { return strings.Contains(process.Output(), lanIsUp) }); err != nil {
		return fmt.Errorf("start the virtual network: %w", err)
	}
	return nil
}

// StopLAN stops the network. Machines that are running rejoin the next one.
func (c *Cluster) StopLAN() error { return c.lan().Kill() }

// ServeLAN is the network, until ctx ends or the cluster's directory is removed.
func (c *Cluster) ServeLAN(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	config := lan.Config{Service: func(_ context.Context, to netip.AddrPort) (net.Conn, error) {
		return driver.DialUnix(filepath.Join(c.dir, "gateway", fmt.Sprintf("%d.sock", to.Port())))
	}}
	if !c.Isolated {
		config.Outside, config.Nameservers = new(net.Dialer).DialContext, hostNameservers
	}
	network, err := lan.New(ctx, config)
	if err != nil {
		return err
	}
	var limit syscall.Rlimit // which Go has raised to the hard limit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	s := &controlServer{
		dir:       c.dir,
		program:   c.program,
		network:   network,
		fileLimit: limit.Cur,
		attached:  map[string]attachment{},
	}
	if err := s.reload(ctx); err != nil {
		return err
	}
	if err := s.listen(ctx); err != nil {
		return err
	}
	log.Print(lanIsUp)
	for retry.Sleep(ctx, 5*time.Second) {
		if _, err := os.Stat(c.dir); err != nil {
			return err
		}
	}
	return nil
}

func hostNameservers() (addresses []string) {
	if config, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
		for _, server := range config.Servers {
			addresses = append(addresses, net.JoinHostPort(server, config.Port))
		}
	}
	return addresses
}

// keepConnected plugs the machine's NIC into the network each time that the machine is turned on.
func (m *Machine) keepConnected(ctx context.Context, network *lan.LAN) {
	for range retry.Poll(ctx, 250*time.Millisecond) {
		device, err := m.driver.NIC(m.Hardware())
		if err != nil {
			continue // it is off
		}
		err = network.Plug(ctx, device)
		log.Printf("%s left the network: %v", m.Name, err)
	}
}
