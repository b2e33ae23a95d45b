// Package mounts mounts the filesystems that live in memory, and takes all
// filesystems down at the end.
package mounts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
)

// A Mount is a filesystem without a device.
type Mount struct {
	Type, Path string
	Flags      uintptr
	Options    string
}

// inert are the flags of a filesystem that holds neither programs nor devices.
const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// Early returns what the initramfs mounts and hands over to PID 1.
func Early() []Mount {
	return []Mount{
		{"devtmpfs", "/dev", unix.MS_NOSUID, "mode=755,size=16m"},
		{"proc", "/proc", inert, ""},
		{"sysfs", "/sys", inert, ""},
	}
}

// Scratch returns the filesystems that hold ephemeral files.
func Scratch() []Mount {
	return []Mount{
		{"tmpfs", "/run", unix.MS_NOSUID | unix.MS_NODEV, "mode=755,size=20%"},
		{"tmpfs", "/tmp", inert, "mode=1777,size=64m"},
		// Pods mount udev's directory for its data. They must not add rules, which run programs as root.
		{"tmpfs", layout.Udev + "/rules.d", inert | unix.MS_RDONLY, "mode=755,size=4k"},
	}
}

// Interfaces returns the kernel's filesystems that containers need.
func Interfaces() []Mount {
	return append(deviceInterfaces(),
		Mount{"cgroup2", layout.Cgroups, inert, "nsdelegate,memory_recursiveprot"},
		Mount{"securityfs", layout.Security, inert, ""},
		Mount{"hugetlbfs", "/dev/hugepages", unix.MS_NOSUID | unix.MS_NODEV, ""},
		Mount{"debugfs", "/sys/kernel/debug", inert, "mode=700"},
		Mount{"tracefs", "/sys/kernel/tracing", inert, "mode=700"},
		Mount{"bpf", "/sys/fs/bpf", inert, "mode=700"})
}

func deviceInterfaces() []Mount {
	return []Mount{
		{"devpts", "/dev/pts", unix.MS_NOSUID | unix.MS_NOEXEC, "mode=620,gid=5,ptmxmode=666"},
		{"tmpfs", "/dev/shm", inert, "mode=1777,size=64m"},
		{"mqueue", "/dev/mqueue", inert, ""},
	}
}

// LinkDescriptors makes /dev/fd, /dev/stdin and the like, unless they are there.
func LinkDescriptors() error {
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// Apply mounts the filesystem, making its mount point if need be.
func (m Mount) Apply() error {
	if err := os.MkdirAll(m.Path, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(m.Type, m.Path, m.Type, m.Flags, m.Options); err != nil {
		return fmt.Errorf("mount %s at %s: %w", m.Type, m.Path, err)
	}
	return nil
}

// Ephemeral says that the filesystems in memory are mounted.
type Ephemeral struct{}

// Service returns the service "ephemeral". It mounts those of list that are not mounted yet, and then calls prepare.
func Service(list []Mount, prepare func() error, out *graph.Value[Ephemeral]) graph.Service {
	run := func(ctx context.Context) error {
		if err := mountEphemeral(list); err != nil {
			return err
		}
		if err := prepare(); err != nil {
			return err
		}
		out.Provide(ctx, Ephemeral{})
		return nil
	}
	return graph.Service{
		Name:        "ephemeral",
		Description: "Mounts /run, /tmp and the kernel's own filesystems",
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

func mountEphemeral(list []Mount) error {
	for _, m := range list {
		if mounted, _ := mountinfo.Mounted(m.Path); mounted {
			continue
		}
		if err := m.Apply(); err != nil {
			return err
		}
	}
	// Volumes that the kubelet and CSI drivers mount must reach containers.
	if err := unix.Mount("", "/", "", unix.MS_SHARED|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("share mounts: %w", err)
	}
	for _, dir := range []string{layout.Etc, "/run/lock"} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return nil
}

// DelegateCgroups lets PID 1 and its children be accounted for one by one.
func DelegateCgroups() error {
	for _, dir := range []string{layout.Cgroups, layout.Cgroups + layout.SystemCgroup} {
		if err := writeCgroup(dir, "cgroup.subtree_control", "+cpu +io +memory +pids"); err != nil {
			return err
		}
	}
	return writeCgroup(layout.Cgroups+layout.InitCgroup, "cgroup.procs", "1")
}

func writeCgroup(dir, file, content string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, file), []byte(content), 0)
}
