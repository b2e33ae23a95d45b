package namespaces

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/image/erofs"
	"github.com/keelson-os/keelson/image/installerimage"
)

// partitions are the node's mount points, and the names of the directories in its disk.
func partitions() []string { return []string{layout.State, layout.Data} }

// create fills the current directory, which is a new machine's.
func create(image string, all ids) error {
	var here unix.Statfs_t
	if err := unix.Statfs(".", &here); err != nil {
		return err
	}
	if here.Flags&unix.ST_NOEXEC != 0 {
		return errors.New("the machines would be kept on a filesystem that is mounted noexec; " +
			"set KEELSON_HOME to another")
	}
	if err := makeOwned(diskDir, all); err != nil {
		return err
	}
	if err := checkOverlay(diskDir); err != nil {
		return err
	}
	for _, name := range partitions() {
		if err := makeOwned(filepath.Join(diskDir, name), all); err != nil {
			return err
		}
	}
	root, err := unpackRoot(image, all)
	if err != nil {
		return err
	}
	if err := os.Symlink(root, rootLink); err != nil {
		return err
	}
	return atomicfile.SyncDir(diskDir)
}

func makeOwned(dir string, all ids) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Chown(dir, all.users.first, all.groups.first)
}

// checkOverlay tries what containerd will do for every container.
func checkOverlay(dir string) error {
	trial := filepath.Join(dir, "trial")
	defer os.RemoveAll(trial)
	for _, name := range []string{"lower", "upper", "work"} {
		if err := os.MkdirAll(filepath.Join(trial, name), 0o700); err != nil {
			return err
		}
	}
	options := fmt.Sprintf("userxattr,lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", trial)
	if err := unix.Mount("overlay", trial, "overlay", 0, options); err != nil {
		return fmt.Errorf("overlayfs does not work where the machines are kept; "+
			"set KEELSON_HOME to a directory on ext4, XFS or Btrfs: %w", err)
	}
	return unix.Unmount(trial, 0)
}

// unpackRoot returns the directory of the image's root. It has its name only once it is whole.
func unpackRoot(image string, all ids) (string, error) {
	f, err := os.Open(image)
	if err != nil {
		return "", err
	}
	defer f.Close()
	named, err := installerimage.NamedRoot(f)
	if err != nil {
		return "", err
	}
	dir := filepath.Join("..", rootsDir, fmt.Sprintf("%.16x", named.Hash))
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	content, err := installerimage.Read(f)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	fresh := dir + ".new"
	if err := os.RemoveAll(fresh); err != nil {
		return "", err
	}
	if err := makeOwned(fresh, all); err != nil {
		return "", err
	}
	if err := erofs.Unpack(content.Root, fresh, all.users.first, all.groups.first); err != nil {
		return "", fmt.Errorf("unpack the root of %s: %w", image, err)
	}
	return dir, atomicfile.Rename(fresh, dir)
}

// enterRoot puts the node's filesystems together, and makes their top the current directory. The node inherits that,
// and so needs no right to any directory above it. The kernel keeps the node from making its root writable.
func enterRoot(all ids) error {
	var disk unix.Stat_t
	if err := unix.Stat(diskDir, &disk); err != nil {
		return fmt.Errorf("find the machine's disk: %w", err)
	}
	if int(disk.Uid) != all.users.first {
		return errors.New("the machine was made by another user, or while /etc/subuid gave other IDs")
	}
	if err := bind(rootLink, rootLink); err != nil {
		return err
	}
	readOnly := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	if err := unix.MountSetattr(unix.AT_FDCWD, rootLink, 0, &readOnly); err != nil {
		return fmt.Errorf("make the root read-only: %w", err)
	}
	for _, name := range partitions() {
		if err := bind(filepath.Join(diskDir, name), rootLink+name); err != nil {
			return err
		}
	}
	return os.Chdir(rootLink)
}

func bind(source, target string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount %s: %w", source, err)
	}
	return nil
}
