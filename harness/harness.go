// Package harness runs nodes on the host, at full speed, for tests of all that
// needs no kernel of its own.
//
// A node is the real init, as PID 1 of new user, mount, network, PID and UTS
// namespaces, with the real etcd and control plane. Its disks are folders, its
// clock is the host's, its network is an isolated [lan.LAN], and it runs no pods.
// It needs no root where users may make namespaces and open /dev/net/tun.
package harness

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/harness/inside"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster/lan"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// A Node is one machine. It is off until [Node.Start].
type Node struct {
	// Root is the folder that the node sees as /. What is under /run is not in it.
	Root string

	t       testing.TB
	network *lan.LAN
	host    lan.Host
	running sync.WaitGroup
	init    *os.Process
}

// New returns a node with empty disks, which is cut when the test ends.
func New(t testing.TB, files Files, network *lan.LAN, host lan.Host) *Node {
	t.Helper()
	n := &Node{Root: t.TempDir(), t: t, network: network, host: host}
	if err := install(n.Root, files); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if n.Cut(); t.Failed() {
			t.Log("the console:\n" + n.Console())
		}
	})
	return n
}

// Start turns the node on. When it reboots, it stays off until it is started again.
func (n *Node) Start() {
	n.t.Helper()
	if err := n.start(); err != nil {
		n.t.Fatalf("start a node in namespaces: %v\n%s", err, n.Console())
	}
}

func (n *Node) start() error {
	console, err := os.Create(filepath.Join(n.Root, "console"))
	if err != nil {
		return err
	}
	defer console.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "card")
	cmd := exec.CommandContext(n.t.Context(), filepath.Join(n.Root, layout.Init))
	cmd.Env = []string{inside.RootVariable + "=" + n.Root, inside.MACVariable + "=" + n.host.MAC().String()}
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = console, console, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	err = cmd.Start()
	if theirs.Close(); err != nil {
		return err
	}
	n.init = cmd.Process
	// The card keeps the node's network namespace alive, so it is unplugged with the node.
	on, off := context.WithCancel(n.t.Context())
	n.running.Go(func() { _ = cmd.Wait(); off() }) // the kernel reports even a reboot as a signal
	card, err := receiveFile(pair[0])
	if err == nil {
		n.running.Go(func() { _ = n.network.Plug(on, card) })
	}
	return err
}

func receiveFile(socket int) (*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil || len(messages) != 1 {
		return nil, errors.Join(errors.New("the node sent no network card"), err)
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "tap"), nil
}

// Cut ends all of the node's processes at once. What they wrote stays.
func (n *Node) Cut() {
	if n.init != nil {
		_ = n.init.Kill() // it may be off
	}
	n.AwaitOff()
}

// AwaitOff waits until the node has halted.
func (n *Node) AwaitOff() { n.running.Wait() }

// Console returns what the node has printed since it was started.
func (n *Node) Console() string {
	text, _ := os.ReadFile(filepath.Join(n.Root, "console"))
	return string(text)
}

// Path returns where the host finds a file of the running node, also under /run.
func (n *Node) Path(name string) string { return fmt.Sprintf("/proc/%d/root%s", n.init.Pid, name) }

// Expose returns a loopback address that leads to a port of the node.
func (n *Node) Expose(port uint16) string {
	n.t.Helper()
	listener, err := new(net.ListenConfig).Listen(n.t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		n.t.Fatal(err)
	}
	go n.network.Forward(n.t.Context(), listener, n.host, port)
	return listener.Addr().String()
}

// DialAlias connects to the apiserver's alias, as the node's own programs do.
func (n *Node) DialAlias(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", n.Path(inside.AliasSocket))
}

// Host returns the node's place on the network.
func (n *Node) Host() lan.Host { return n.host }

// Processes returns the host's IDs of the node's init and its children.
func (n *Node) Processes() []int {
	pids := []int{n.init.Pid}
	all, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range all {
		if status, _ := os.ReadFile(file); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", n.init.Pid)) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// Signal signals a child of the node's init, by the PID that the node knows it by.
func (n *Node) Signal(pid int, signal syscall.Signal) {
	n.t.Helper()
	for _, host := range n.Processes() {
		if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", host)); strings.Contains(string(status), fmt.Sprintf("\nNSpid:\t%d\t%d\n", host, pid)) {
			if err := syscall.Kill(host, signal); err != nil {
				n.t.Fatal(err)
			}
			return
		}
	}
	n.t.Fatalf("the node's init has no child %d", pid)
}

// Kill kills the child of the node's init that has a name, once there is one.
func (n *Node) Kill(name string) {
	n.t.Helper()
	graphtest.Eventually(n.t, time.Minute, func() error {
		for _, pid := range n.Processes() {
			if own, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(own) == name+"\n" {
				return syscall.Kill(pid, syscall.SIGKILL)
			}
		}
		return fmt.Errorf("the node's init has no child %s", name)
	})
}

// SignalAll signals the node's init, and then its children.
func (n *Node) SignalAll(signal syscall.Signal) {
	_ = n.init.Signal(signal) // it may be off
	for _, pid := range n.Processes()[1:] {
		_ = syscall.Kill(pid, signal) // it may have ended
	}
}
