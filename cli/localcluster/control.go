package localcluster

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/network/splice"
)

const controlSocket = "lan.sock"

// An order is a line of JSON to the process that is the network. It answers with
// a line that is empty or an error, and for Dial and Capture goes on with the data.
type order struct {
	Send      []byte `json:",omitempty"`
	Reload    bool
	Partition *[]int
	Move      *[2]lan.Host
	Dial      netip.AddrPort
	Capture   bool
}

// Partition cuts the links between the given machines and all others. With none it mends them. The host reaches both sides.
func (c *Cluster) Partition(side ...*Machine) error {
	hosts := []int{}
	for _, m := range side {
		hosts = append(hosts, int(m.Host))
	}
	return c.order(order{Partition: &hosts})
}

// Move has DHCP give a machine another host's address, for as long as the network runs.
func (c *Cluster) Move(m *Machine, to lan.Host) error {
	return c.order(order{Move: &[2]lan.Host{m.Host, to}})
}

// Send puts an Ethernet frame on the network.
func (c *Cluster) Send(frame []byte) error { return c.order(order{Send: frame}) }

// Dial connects to an address on the virtual network, as a client there would.
func (c *Cluster) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return c.open(ctx, order{Dial: to})
}

// Capture returns the network's frames from now on, one for each read.
func (c *Cluster) Capture(ctx context.Context) (io.ReadCloser, error) {
	conn, err := c.open(ctx, order{Capture: true})
	return lan.Stream(conn), err
}

func (c *Cluster) order(o order) error {
	conn, err := c.open(context.Background(), o)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (c *Cluster) open(ctx context.Context, o order) (net.Conn, error) {
	conn, err := driver.DialUnix(filepath.Join(c.dir, controlSocket))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var answer []byte
	// Byte by byte, so that nothing after the line is lost in a buffer.
	for b, err := make([]byte, 1), json.NewEncoder(conn).Encode(o); b[0] != '\n'; answer = append(answer, b[0]) {
		if err == nil {
			_, err = conn.Read(b)
		}
		if err != nil {
			return nil, errors.Join(fmt.Errorf("ask the virtual network: %w", err), ctx.Err(), conn.Close())
		}
	}
	if len(answer) > 1 {
		conn.Close()
		return nil, errors.New(string(answer[:len(answer)-1]))
	}
	return conn, nil
}

// A switchboard is the other end.
type switchboard struct {
	dir, program string
	network      *lan.LAN

	mu       sync.Mutex
	attached map[string]context.CancelFunc // by machine
}

// reload follows the list of machines.
func (s *switchboard) reload(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := Open(s.dir, s.program)
	if err != nil {
		return err
	}
	for name, detach := range s.attached {
		if _, gone := c.Machine(name); gone != nil {
			detach()
			delete(s.attached, name)
		}
	}
	for _, m := range c.Machines {
		if s.attached[m.Name] != nil {
			continue
		}
		attached, detach := context.WithCancel(ctx)
		s.attached[m.Name] = detach
		if err := m.forward(attached, s.network); err != nil {
			return err
		}
		go m.keepPlugged(attached, s.network)
	}
	return nil
}

// listen relies on the process running in the cluster's folder, whose path may be too long for a socket.
func (s *switchboard) listen(ctx context.Context) error {
	if err := os.RemoveAll(controlSocket); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", controlSocket)
	if err != nil {
		return err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.obey(ctx, conn)
		}
	}()
	return nil
}

func (s *switchboard) obey(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	var o order
	line, err := bufio.NewReader(conn).ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &o)
	}
	then := func() {}
	switch {
	case err != nil:
	case o.Reload:
		err = s.reload(ctx)
	case o.Partition != nil:
		var side []lan.Host
		for _, h := range *o.Partition {
			side = append(side, lan.Host(h))
		}
		s.network.Partition(side...)
	case o.Move != nil:
		s.network.Move(o.Move[0], o.Move[1])
	case o.Send != nil:
		s.network.Send(o.Send)
	case o.Capture:
		capturing, stop := context.WithCancel(ctx)
		defer stop()
		frames := s.network.Capture(capturing)
		then = func() {
			for out := lan.Stream(conn); err == nil; {
				_, err = out.Write(<-frames)
			}
		}
	default:
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		var far net.Conn
		far, err = s.network.DialAddress(attempt, o.Dial)
		then = func() { splice.Join(conn, far) }
	}
	if err != nil {
		fmt.Fprintf(conn, "%q\n", err)
		return
	}
	fmt.Fprintln(conn)
	then()
}
