package namespaces

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

const tunDevice = "/dev/net/tun"

// newNIC makes a tap device in a process's network namespace, and returns its far end.
// The node could not, since its root may not open the host's devices. The calling thread stays in that namespace.
func newNIC(pid int, mac net.HardwareAddr) (int, error) {
	theirs, err := netns.GetFromPid(pid)
	if err != nil {
		return 0, err
	}
	defer theirs.Close()
	if err := netns.Set(theirs); err != nil {
		return 0, fmt.Errorf("enter the node's network: %w", err)
	}
	tap, err := unix.Open(tunDevice, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, fmt.Errorf("open %s: %w", tunDevice, err)
	}
	request, err := unix.NewIfreq("eth0")
	if err != nil {
		return 0, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(tap, unix.TUNSETIFF, request); err != nil {
		return 0, fmt.Errorf("make a tap device: %w", err)
	}
	return tap, netlink.LinkSetHardwareAddr(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: request.Name()}}, mac)
}

func sendNIC(conn *net.UnixConn, tap int) error {
	_, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(tap), nil)
	return err
}

// NIC fetches the tap device from the monitor, so that frames pass through no further process.
func (Driver) NIC(m driver.Machine) (io.ReadWriteCloser, error) {
	conn, err := driver.DialUnix(m.File(driver.NetSocket))
	if err != nil {
		return nil, err
	}
	tap, err := receiveNIC(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	// The device would keep the node's network alive, so it is closed when the monitor hangs up.
	go func() {
		_, _ = io.Copy(io.Discard, conn) // nothing more is sent
		conn.Close()
		tap.Close()
	}()
	return tap, nil
}

func receiveNIC(conn *net.UnixConn) (*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:size])
	if err != nil {
		return nil, err
	}
	if len(messages) != 1 {
		return nil, errors.New("the machine sent no NIC")
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fds[0]), "tap"), nil
}
