// Package hostpaths makes the directories writable in which pods expect to write, such as /mnt and /opt.
//
// Each is a mount of a directory on the data partition. A symbolic link would lead a pod that has the node's root at
// /host into its own /var.
package hostpaths

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kernel/modules"
)

// Mounted says that all of [layout.HostPaths] are in place.
type Mounted struct{}

// Service returns the service "host-paths". The mounts stay when it stops, since pods outlive services.
func Service(drivers *graph.Value[*modules.Index], data graph.Key, out *graph.Value[Mounted]) graph.Service {
	run := func(ctx context.Context) error {
		if err := drivers.Get(ctx).Load("overlay"); err != nil {
			return err
		}
		if err := mountAll("/"); err != nil {
			return err
		}
		out.Provide(ctx, Mounted{})
		return nil
	}
	return graph.Service{
		Name:        "host-paths",
		Description: "Makes /mnt, /opt, /home and the like writable for pods",
		Reason:      reason.SystemDiskFailed,
		Needs:       graph.Keys(drivers, data),
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

// mountAll mounts what is not mounted yet.
func mountAll(root string) error {
	for _, p := range layout.HostPaths() {
		if err := mount(root, p); err != nil {
			return fmt.Errorf("mount %s at %s: %w", p.Stored, p.Path, err)
		}
	}
	if err := offerCNIPlugins(root); err != nil {
		return fmt.Errorf("put the image's CNI plugins in %s: %w", layout.AllCNIPlugins, err)
	}
	return nil
}

func mount(root string, p layout.HostPath) error {
	source, target := filepath.Join(root, p.Stored), filepath.Join(root, p.Path)
	if free, err := isFree(target); err != nil || !free {
		return err
	}
	if err := atomicfile.MkdirAll(source, 0o755); err != nil {
		return err
	}
	// These come first, so that what lies under them is never in sight.
	for _, dir := range layout.KeptEmpty() {
		name, within := strings.CutPrefix(dir, p.Path+"/")
		if !within {
			continue
		}
		if err := keepEmpty(filepath.Join(source, name)); err != nil {
			return err
		}
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	// It leaves the data partition's peer group, or all that a pod mounts in it would be mounted under /var too.
	if err := unix.Mount("", target, "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return err
	}
	return unix.Mount("", target, "", unix.MS_SHARED|unix.MS_REC, "")
}

// isFree reports whether a mount on a path would hide nothing. An image's extras may have put a link or files there.
func isFree(path string) (bool, error) {
	if info, err := os.Lstat(path); err != nil || !info.IsDir() {
		return false, err
	}
	if mounted, err := mountinfo.Mounted(path); err != nil || mounted {
		return false, err
	}
	entries, err := os.ReadDir(path)
	return len(entries) == 0, err
}

// keepEmpty covers a directory with an empty one that is read-only.
func keepEmpty(dir string) error {
	// The mount would follow a link, and cover some other directory.
	if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
		if err := atomicfile.Rename(dir, dir+".aside"); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return mountOnce("tmpfs", dir, unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=755,size=4k")
}

// offerCNIPlugins shows the image's plugins beneath those that pods have installed. Copies would go stale at an
// update, and links would lead nowhere in a pod that mounts the directory, as Multus does to find them.
func offerCNIPlugins(root string) error {
	installed, work := filepath.Join(root, layout.AllCNIPlugins), filepath.Join(root, layout.HostPathData, "cni-work")
	// The two directories that overlayfs writes in must be reached through one mount.
	stored := filepath.Join(root, layout.Data, layout.AllCNIPlugins)
	for _, dir := range []string{stored, work} {
		if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	// An index would tie the stored directory to one image. Only the user's attributes work in a user namespace.
	options := fmt.Sprintf("index=off,userxattr,lowerdir=%s,upperdir=%s,workdir=%s",
		filepath.Join(root, layout.CNIPlugins), stored, work)
	return mountOnce("overlay", installed, 0, options)
}

func mountOnce(filesystem, dir string, flags uintptr, options string) error {
	if mounted, err := mountinfo.Mounted(dir); err != nil || mounted {
		return err
	}
	return unix.Mount(filesystem, dir, filesystem, flags, options)
}
