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
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/cli/localcluster/lan"
	"github.com/keelson-os/keelson/network/splice"
)

const controlSocket = "lan.sock"

// A request is a line of JSON to the process that is the network. It answers with
// a line that is empty or an error, and for Dial and Capture goes on with the data.
type request struct {
	Send      []byte `json:",omitempty"`
	Reload    bool
	Partition *[]int
	Move      *[2]lan.Host
	Dial      netip.AddrPort
	Capture   bool
}

// Partition cuts the links between the given machines and all others. With none it restores them.
// The host reaches both sides.
func (c *Cluster) Partition(side ...*Machine) error {
	hosts := []int{}
	for _, m := range side {
		hosts = append(hosts, int(m.Host))
	}
	return c.send(request{Partition: &hosts})
}

// Move has DHCP give a machine another host's address, for as long as the network runs.
func (c *Cluster) Move(m *Machine, to lan.Host) error {
	return c.send(request{Move: &[2]lan.Host{m.Host, to}})
}

// Send puts an Ethernet frame on the network.
func (c *Cluster) Send(frame []byte) error { return c.send(request{Send: frame}) }

// Dial connects to an address on the virtual network, as a client there would.
func (c *Cluster) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return c.open(ctx, request{Dial: to})
}

// Capture returns the network's frames from now on, one for each read.
func (c *Cluster) Capture(ctx context.Context) (io.ReadCloser, error) {
	conn, err := c.open(ctx, request{Capture: true})
	return lan.Stream(conn), err
}

func (c *Cluster) send(r request) error {
	conn, err := c.open(context.Background(), r)
	if err != nil {
		return err
	}
	return conn.Close()
}

// open sends a request, and returns the connection once the network has accepted it.
func (c *Cluster) open(ctx context.Context, r request) (net.Conn, error) {
	conn, err := driver.DialUnix(filepath.Join(c.dir, controlSocket))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	refusal, err := exchange(conn, r)
	if err != nil {
		conn.Close()
		return nil, errors.Join(fmt.Errorf("ask the virtual network: %w", err), ctx.Err())
	}
	if refusal != "" {
		conn.Close()
		return nil, errors.New(refusal)
	}
	return conn, nil
}

// exchange reads the answer byte by byte, so that nothing after its line is lost in a buffer.
func exchange(conn io.ReadWriter, r request) (string, error) {
	if err := json.NewEncoder(conn).Encode(r); err != nil {
		return "", err
	}
	var answer []byte
	next := make([]byte, 1)
	for {
		if _, err := io.ReadFull(conn, next); err != nil {
			return "", err
		}
		if next[0] == '\n' {
			return string(answer), nil
		}
		answer = append(answer, next[0])
	}
}

// A controlServer serves requests, in the process that is the network.
type controlServer struct {
	dir, program string
	network      *lan.LAN
	// fileLimit is how many files the process may have open.
	fileLimit uint64

	mu       sync.Mutex
	attached map[string]attachment // by the machine's name
}

// An attachment is a machine's connection to the network and to the host.
type attachment struct {
	detach       context.CancelFunc
	hasNodePorts bool
}

// reload connects the machines that have been added to the saved list, and disconnects those that have left it.
func (s *controlServer) reload(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := Open(s.dir, s.program)
	if err != nil {
		return err
	}
	room := nodePortCapacity(s.fileLimit, len(c.Machines))
	for name, a := range s.attached {
		switch {
		case !slices.Contains(c.Names(), name):
			a.detach()
			delete(s.attached, name)
		case a.hasNodePorts:
			room--
		}
	}
	for _, m := range c.Machines {
		if _, attached := s.attached[m.Name]; attached {
			continue
		}
		if err := s.attach(ctx, m, room > 0); err != nil {
			return err
		}
		room--
	}
	return nil
}

func (s *controlServer) attach(ctx context.Context, m *Machine, withNodePorts bool) error {
	ctx, detach := context.WithCancel(ctx)
	s.attached[m.Name] = attachment{detach: detach, hasNodePorts: withNodePorts}
	if err := m.forwardAPIs(ctx, s.network); err != nil {
		return err
	}
	go m.keepConnected(ctx, s.network)
	if !withNodePorts {
		return m.noteNoNodePorts(s.fileLimit)
	}
	return m.forwardNodePorts(ctx, s.network)
}

// listen relies on the process running in the cluster's directory, whose path may be too long for a socket.
func (s *controlServer) listen(ctx context.Context) error {
	if err := os.RemoveAll(controlSocket); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", controlSocket)
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.serve(ctx, conn)
		}
	}()
	return nil
}

func (s *controlServer) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	r, err := readRequest(conn)
	switch {
	case err != nil:
		answer(conn, err)
	case r.Reload:
		answer(conn, s.reload(ctx))
	case r.Partition != nil:
		var side []lan.Host
		for _, host := range *r.Partition {
			side = append(side, lan.Host(host))
		}
		s.network.Partition(side...)
		answer(conn, nil)
	case r.Move != nil:
		s.network.Move(r.Move[0], r.Move[1])
		answer(conn, nil)
	case r.Send != nil:
		s.network.Send(r.Send)
		answer(conn, nil)
	case r.Capture:
		s.capture(ctx, conn)
	default:
		s.dial(ctx, conn, r.Dial)
	}
}

func readRequest(conn net.Conn) (request, error) {
	var r request
	line, err := bufio.NewReader(conn).ReadBytes('\n')
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(line, &r)
	return r, err
}

func answer(conn net.Conn, err error) {
	if err != nil {
		fmt.Fprintf(conn, "%q\n", err)
		return
	}
	fmt.Fprintln(conn)
}

func (s *controlServer) capture(ctx context.Context, conn net.Conn) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	frames := s.network.Capture(ctx)
	answer(conn, nil)
	out := lan.Stream(conn)
	for frame := range frames {
		if _, err := out.Write(frame); err != nil {
			return
		}
	}
}

func (s *controlServer) dial(ctx context.Context, conn net.Conn, to netip.AddrPort) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	far, err := s.network.DialAddress(ctx, to)
	answer(conn, err)
	if err == nil {
		splice.Join(conn, far)
	}
}
