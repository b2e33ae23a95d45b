package namespaces

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

// A monitor is one machine's hardware.
type monitor struct {
	ids     ids
	mac     net.HardwareAddr
	seed    []byte
	console *os.File
	// network has the connections of the process that is the network.
	network chan *net.UnixConn
	button  chan os.Signal
}

// runMonitor returns when the machine in the current directory has turned itself off.
func runMonitor(address string, all ids) (err error) {
	// The node gets neither our lock, nor anything that the user's shell had open.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return err
	}
	m := monitor{ids: all, network: make(chan *net.UnixConn), button: make(chan os.Signal, 1)}
	// A host that shuts down sends SIGTERM.
	signal.Notify(m.button, unix.SIGPWR, unix.SIGTERM)
	m.mac, err = net.ParseMAC(address)
	if err != nil {
		return err
	}
	m.seed, err = os.ReadFile(driver.SeedFile)
	if err != nil {
		return err
	}
	m.console, err = os.OpenFile(driver.ConsoleFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: driver.NetSocket})
	if err != nil {
		return err
	}
	go m.acceptNetwork(listener)
	// The node's ID maps are written through /proc, which must know it by the ID that it has here.
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("this host hides parts of /proc, as a container that is not privileged does: %w", err)
	}
	if err := enterRoot(all); err != nil {
		return err
	}
	for {
		ended := make(chan error)
		go func() { ended <- m.boot() }()
		// The kernel reports how the first process of a PID namespace has called reboot(2) as a signal.
		switch err := <-ended; endingSignal(err) {
		case unix.SIGHUP: // reboot
		case unix.SIGINT: // power off
			return nil
		default:
			return fmt.Errorf("the node has ended: %w", err)
		}
	}
}

func (m monitor) acceptNetwork(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return
		}
		m.network <- conn
	}
}

func endingSignal(err error) syscall.Signal {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.Sys().(syscall.WaitStatus).Signal()
	}
	return -1
}

// boot runs the node until its init ends. It uses up the thread of its goroutine.
func (m monitor) boot() error {
	runtime.LockOSThread()
	// The user's keys would otherwise be every pod's. A kernel without keyrings has none to give away.
	_, err := unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	if err != nil && !errors.Is(err, unix.ENOSYS) {
		return fmt.Errorf("leave the user's keyring: %w", err)
	}
	if err := restartUptime(); err != nil {
		return err
	}
	node := m.initCommand()
	seed, err := node.StdinPipe()
	if err != nil {
		return err
	}
	if err := node.Start(); err != nil {
		return fmt.Errorf("run %s in new namespaces: %w", layout.Init, err)
	}
	tap, err := newNIC(node.Process.Pid, m.mac)
	if err != nil {
		return err
	}
	defer unix.Close(tap)
	// Init waits for the end of its seed, so it finds its NIC ready.
	_, _ = seed.Write(m.seed) // if init has ended, Wait says how
	seed.Close()
	fmt.Println(isOn)
	ended := make(chan error, 1)
	go func() { ended <- node.Wait() }()
	for {
		select {
		case conn := <-m.network:
			defer conn.Close()     // which unplugs the NIC
			_ = sendNIC(conn, tap) // a network that has ended needs none
		case <-m.button:
			_ = node.Process.Signal(unix.SIGPWR) // it may just have ended
		case err := <-ended:
			return err
		}
	}
}

func (m monitor) initCommand() *exec.Cmd {
	return &exec.Cmd{
		Path:   "." + layout.Init,
		Args:   []string{layout.Init},
		Env:    []string{layout.InNamespaces + "=1"},
		Stdout: m.console,
		Stderr: m.console,
		SysProcAttr: &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID |
				unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
			UidMappings:                []syscall.SysProcIDMap{{HostID: m.ids.users.first, Size: m.ids.users.count}},
			GidMappings:                []syscall.SysProcIDMap{{HostID: m.ids.groups.first, Size: m.ids.groups.count}},
			GidMappingsEnableSetgroups: true,
			Credential:                 &syscall.Credential{}, // the node's root, in none of the user's groups
		},
	}
}

// restartUptime gives this thread's children a time namespace in which the machine has only just been turned on.
// The time of day stays the host's.
func restartUptime() error {
	if err := unix.Unshare(unix.CLONE_NEWTIME); err != nil {
		return fmt.Errorf("make a time namespace: %w", err)
	}
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return err
	}
	offset := unix.NsecToTimespec(-uptime.Nano() + int64(time.Millisecond))
	text := fmt.Sprintf("boottime %d %d", offset.Sec, offset.Nsec)
	return os.WriteFile(fmt.Sprintf("/proc/%d/timens_offsets", unix.Gettid()), []byte(text), 0)
}
