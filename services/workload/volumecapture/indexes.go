package volumecapture

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/services/workload/reserved"
)

const (
	// dataDisk stands for the data partition among the names of further disks, which have no underscore.
	dataDisk = "_data"
	// keepUnmounted is how long the indexes of a disk that is not mounted are kept, in case it comes back.
	keepUnmounted = 30 * 24 * time.Hour
)

// places say where volumes and their indexes are. An index is only a cache: without it a volume is uploaded anew.
type places struct {
	// Volumes holds those of the data partition. FurtherDisks holds a mount point for each other disk.
	Volumes, FurtherDisks string
	// Indexes has a directory for each disk, and in that one for each volume.
	Indexes string
}

func (p places) volumesOn(disk string) string {
	if disk == "" {
		return p.Volumes
	}
	return filepath.Join(p.FurtherDisks, disk, filepath.Base(p.Volumes))
}

func (p places) indexesOf(disk string) string {
	return filepath.Join(p.Indexes, cmp.Or(disk, dataDisk))
}

// keepFree returns a little more than must stay free beside the indexes, so that no pod is evicted and no deleted
// claim's volume is erased for the sake of a backup.
func (p places) keepFree(kubelet config.Object) (int64, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs(filepath.Dir(p.Indexes), &disk); err != nil {
		return 0, fmt.Errorf("measure the data partition: %w", err)
	}
	size := int64(disk.Blocks) * disk.Bsize
	least, _ := reserved.GiveWayAt("", size, int64(disk.Files), kubelet)
	return least + size/100, nil
}

// find returns the directory of a volume.
func (p places) find(v capturelink.Volume) (string, error) {
	if !isName(v.Name) || v.Disk != "" && !isName(v.Disk) {
		return "", fmt.Errorf("%.100q on the disk %.100q is not the name of a volume", v.Name, v.Disk)
	}
	if _, err := os.Stat(p.volumesOn(v.Disk)); v.Disk != "" && isAbsent(err) {
		return "", fmt.Errorf("its disk %s is not mounted", v.Disk)
	}
	dir := filepath.Join(p.volumesOn(v.Disk), v.Name)
	info, err := os.Lstat(dir)
	if isAbsent(err) || err == nil && !info.IsDir() {
		return "", errors.New("the node has no directory for it")
	}
	return dir, err
}

func isName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}

// removeUnused removes the indexes of volumes that are gone.
func (p places) removeUnused() error {
	disks, err := namesIn(p.Indexes)
	errs := []error{err}
	for _, disk := range disks {
		if disk == dataDisk {
			disk = ""
		}
		errs = append(errs, p.removeUnusedOn(disk))
	}
	return errors.Join(errs...)
}

func (p places) removeUnusedOn(disk string) error {
	indexes := p.indexesOf(disk)
	if _, err := os.Stat(p.volumesOn(disk)); disk != "" && err != nil {
		if info, err := os.Stat(indexes); err == nil && time.Since(info.ModTime()) > keepUnmounted {
			return os.RemoveAll(indexes)
		}
		return nil
	}
	volumes, err := namesIn(indexes)
	errs := []error{err}
	for _, name := range volumes {
		if _, err := os.Lstat(filepath.Join(p.volumesOn(disk), name)); isAbsent(err) {
			errs = append(errs, os.RemoveAll(filepath.Join(indexes, name)))
		}
	}
	now := time.Now() // That is when the disk was last seen.
	errs = append(errs, os.Chtimes(indexes, now, now))
	return errors.Join(errs...)
}
