package mounts

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
)

// EnterRoot is for the first process of new user, mount, network and PID namespaces. It makes the current directory the
// root, with the kernel's filesystems of those namespaces, and lets go of the host's.
func EnterRoot(bootID string) error {
	if err := remountHere(); err != nil {
		return fmt.Errorf("mount the root: %w", err)
	}
	// The kernel allows a new proc and sysfs only while the host's are in sight.
	own := []Mount{
		{"tmpfs", "/dev", unix.MS_NOSUID, "mode=755,size=16m"},
		{"proc", "/proc", inert, ""},
		{"sysfs", "/sys", inert, ""},
	}
	for _, m := range append(own, deviceInterfaces()...) {
		m.Path = "." + m.Path
		if err := m.Apply(); err != nil {
			return err
		}
	}
	if err := shareDevices(); err != nil {
		return err
	}
	if err := showCgroups(); err != nil {
		return fmt.Errorf("mount the host's cgroups read-only: %w", err)
	}
	if err := replaceBootID(bootID); err != nil {
		return fmt.Errorf("set the boot ID: %w", err)
	}
	// runc cannot work under a mere chroot. This leaves the host's root on top of ours, from where it is taken off.
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("change the root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("let go of the host's root: %w", err)
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	return LinkDescriptors()
}

// remountHere enters a copy of the current directory's mounts, since a mount that came from another user namespace is
// locked in place.
func remountHere() error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, ".", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, ".", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	return unix.Fchdir(tree)
}

// shareDevices mounts the host's harmless device files, since a user namespace cannot make its own.
func shareDevices() error {
	if err := os.Mkdir("./dev/net", 0o755); err != nil {
		return err
	}
	for _, name := range []string{"null", "zero", "full", "random", "urandom", "tty", "net/tun"} {
		device := filepath.Join("/dev", name)
		if err := os.WriteFile("."+device, nil, 0o666); err != nil {
			return err
		}
		if err := unix.Mount(device, "."+device, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mount %s: %w", device, err)
		}
	}
	return os.Symlink("pts/ptmx", "./dev/ptmx")
}

// showCgroups mounts the host's cgroups read-only, since the kubelet does not start without any.
func showCgroups() error {
	if err := unix.Mount(layout.Cgroups, "."+layout.Cgroups, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	readOnly := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	return unix.MountSetattr(unix.AT_FDCWD, "."+layout.Cgroups, unix.AT_RECURSIVE, &readOnly)
}

// replaceBootID hides the host's boot ID, by which the kubelet would take all of a node's boots for one.
func replaceBootID(id string) error {
	const file = "./dev/.boot_id"
	if err := os.WriteFile(file, []byte(id+"\n"), 0o444); err != nil {
		return err
	}
	return unix.Mount(file, "."+layout.BootID, "", unix.MS_BIND, "")
}
