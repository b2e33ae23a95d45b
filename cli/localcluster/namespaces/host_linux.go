package namespaces

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/kernel/sysctl"
)

// CheckHost names the first thing that is lacking.
func (Driver) CheckHost() error {
	for _, check := range []func() error{checkKernel, checkUserNamespaces, checkIDs, checkTun, checkBridgeFilter} {
		if err := check(); err != nil {
			return fmt.Errorf("machines cannot run in namespaces here: %w", err)
		}
	}
	return nil
}

func checkKernel() error {
	if runtime.GOARCH != "amd64" {
		return fmt.Errorf("the image is for amd64, and this host is %s", runtime.GOARCH)
	}
	release, err := sysctl.Get("kernel.osrelease")
	if err != nil {
		return err
	}
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return fmt.Errorf("read the kernel's version %q: %w", release, err)
	}
	// Since then each user namespace has a count of processes of its own.
	if major < 5 || major == 5 && minor < 14 {
		return fmt.Errorf("they need Linux 5.14 or later, and this is %d.%d", major, minor)
	}
	return nil
}

func checkUserNamespaces() error {
	switches := []string{"user.max_user_namespaces"}
	if os.Geteuid() != 0 {
		switches = append(switches, "kernel.unprivileged_userns_clone") // which only some kernels have
	}
	for _, name := range switches {
		if value, _ := sysctl.Get(name); strings.TrimSpace(value) == "0" {
			return fmt.Errorf("the sysctl %s is 0, which forbids user namespaces", name)
		}
	}
	return nil
}

func checkIDs() error {
	if _, err := hostIDs(); err != nil || os.Geteuid() == 0 {
		return err
	}
	for _, program := range []string{"newuidmap", "newgidmap"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%s is not installed; on Debian it is in the package uidmap", program)
		}
	}
	return nil
}

func checkTun() error {
	if err := unix.Access(tunDevice, unix.R_OK|unix.W_OK); err != nil {
		return fmt.Errorf("%s cannot be opened, as its usual mode 0666 would allow: %w", tunDevice, err)
	}
	return nil
}

// checkBridgeFilter looks for the one module that pods need and that the kernel does not load by itself.
func checkBridgeFilter() error {
	if _, err := sysctl.Get("net.bridge.bridge-nf-call-iptables"); err != nil {
		return errors.New(`the kernel's module br_netfilter is not loaded; run "sudo modprobe br_netfilter"`)
	}
	return nil
}

// HasWireGuard reports whether the host's kernel has it.
func HasWireGuard() bool {
	_, err := netlink.GenlFamilyGet(unix.WG_GENL_NAME)
	return err == nil
}
