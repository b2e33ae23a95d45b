package platform

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/storage/drives"
)

// A VolumeReader is a [Machine.Volume].
type VolumeReader = func(ctx context.Context, label string, read func(fs.FS) error) error

// OwnVolumes reads the machine's own drives, and no others: a pod chooses what its volume holds.
func OwnVolumes(reaper *process.Reaper) VolumeReader { return volumesOn(reaper, drives.OwnDevices) }

// Discs reads only the optical ones among those. A pod's volume that a hypervisor has attached passes for one of the
// machine's own drives until it is mounted, but it is never a disc.
func Discs(reaper *process.Reaper) VolumeReader {
	return volumesOn(reaper, func() []string {
		return slices.DeleteFunc(drives.OwnDevices(), func(d string) bool { return !strings.HasPrefix(d, "/dev/sr") })
	})
}

func volumesOn(reaper *process.Reaper, devices func() []string) VolumeReader {
	return func(ctx context.Context, label string, read func(fs.FS) error) error {
		candidates := devices()
		if len(candidates) == 0 { // blkid would then look at all
			return fs.ErrNotExist
		}
		args := []string{"--cache-file", os.DevNull, "--output", "export", "--match-tag", "LABEL"}
		listing, _ := reaper.Run(ctx, nil, "blkid", append(args, candidates...)...) // it fails if none has a label
		err := fs.ErrNotExist
		for _, device := range labelled(string(listing), label) {
			if err = readVolume(device, read); err == nil {
				break
			}
		}
		return err
	}
}

// labelled returns the devices that have a label, from what blkid prints. That escapes a line break in a label.
func labelled(listing, label string) (devices []string) {
	var device string
	for line := range strings.Lines(listing) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); {
		case key == "DEVNAME":
			device = value
		case key == "LABEL" && strings.EqualFold(value, label):
			devices = append(devices, device)
		}
	}
	return devices
}

// readVolume has a mount point of its own for each call, since several services read at once.
func readVolume(device string, read func(fs.FS) error) error {
	if err := os.MkdirAll(layout.SeedMount, 0o700); err != nil {
		return err
	}
	dir, err := os.MkdirTemp(layout.SeedMount, "")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(dir) }() // it is in memory
	const flags = unix.MS_RDONLY | unix.MS_NOEXEC | unix.MS_NODEV
	if err = unix.Mount(device, dir, "iso9660", flags, ""); err != nil {
		err = unix.Mount(device, dir, "vfat", flags, "")
	}
	if err != nil {
		return fmt.Errorf("mount %s as ISO 9660 or FAT: %w", device, err)
	}
	readErr := readDirectory(dir, read)
	unmountErr := unix.Unmount(dir, unix.MNT_DETACH)
	return errors.Join(readErr, unmountErr)
}

func readDirectory(dir string, read func(fs.FS) error) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return read(plainFiles{root})
}

// plainFiles follows no link out of a volume, and opens no pipe, which would block for good.
type plainFiles struct{ root *os.Root }

func (p plainFiles) Open(name string) (fs.File, error) {
	info, err := p.root.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: errors.New("it is not a plain file")}
	}
	return p.root.FS().Open(name)
}
