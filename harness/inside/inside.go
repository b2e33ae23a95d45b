// Package inside is the part of the harness that runs as PID 1, in the new
// namespaces. It stands in for the firmware, the initramfs and a network card.
package inside

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/network/splice"
	"github.com/keelson-os/keelson/storage/mounts"
)

const (
	// RootVariable names the folder that becomes the node's root.
	RootVariable = "KEELSON_HARNESS_ROOT"
	// MACVariable holds the hardware address of its network card.
	MACVariable = "KEELSON_HARNESS_MAC"
	// CardFD is a socket on which the node sends the far end of its network card.
	CardFD = 3
	// SeedFile is where the node looks for a seed, within its root.
	SeedFile = "/seed.json"
	// AliasSocket leads to where the apiserver's alias does. It is within the root too.
	AliasSocket = "/alias.sock"
	// LinkType is what netlink calls the node's card.
	LinkType = "tuntap"
)

// Enter makes the process a machine of its own.
func Enter() error {
	root := os.Getenv(RootVariable)
	users, err := os.ReadFile("/proc/self/uid_map")
	if fields := strings.Fields(string(users)); err != nil || root == "" || len(fields) != 3 || fields[2] != "1" {
		return errors.Join(errors.New("this program must be started by the harness"), err)
	}
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("detach from the host's mounts: %w", err)
	}
	null := filepath.Join(root, os.DevNull)
	if err := sendCard(); err != nil {
		return err
	}
	if err := unix.Mount(os.DevNull, null, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	proc := mounts.Mount{Type: "proc", Path: filepath.Join(root, "proc"), Flags: unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC}
	if err := proc.Apply(); err != nil {
		return err
	}
	// The root must be a mount, as it is on a machine.
	if err := unix.Mount(root, root, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	if err := unix.Chroot(root); err != nil {
		return err
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	return serveAlias()
}

// serveAlias stands in for the kubelet, as a client on the node.
func serveAlias() error {
	if err := os.RemoveAll(AliasSocket); err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: AliasSocket})
	if err != nil {
		return err
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := new(net.Dialer).DialContext(context.Background(), "tcp", fmt.Sprintf("%s:%d", layout.APIServerAlias, layout.APIServerPort)); err == nil {
				go splice.Join(near, far)
			} else {
				near.Close()
			}
		}
	}()
	return nil
}

func sendCard() error {
	defer unix.Close(CardFD)
	tap, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun: %w", err)
	}
	defer unix.Close(tap)
	request, err := unix.NewIfreq("eth0")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(tap, unix.TUNSETIFF, request); err != nil {
		return fmt.Errorf("make a tap device: %w", err)
	}
	mac, err := net.ParseMAC(os.Getenv(MACVariable))
	if err != nil {
		return err
	}
	if err := netlink.LinkSetHardwareAddr(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: request.Name()}}, mac); err != nil {
		return err
	}
	return unix.Sendmsg(CardFD, []byte{0}, unix.UnixRights(tap), nil, 0)
}

// Clock leaves the time alone, since it is the host's.
type Clock struct{}

// Step does nothing.
func (Clock) Step(time.Duration) error { return nil }

// Slew does nothing.
func (Clock) Slew(time.Duration) error { return nil }
