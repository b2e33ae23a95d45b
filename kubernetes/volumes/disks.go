package volumes

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/storage/quota"
)

// disks are a machine's filesystems for volumes, and their quotas.
type disks interface {
	// list returns the disks by name. The data partition's name is empty.
	list() map[string]disk
	// create, limit and measure are those of package quota.
	create(path string, size int64) error
	limit(path string, size int64) error
	measure(path string) (quota.Usage, error)
}

// A disk is a filesystem, with the directory that holds its volumes.
type disk struct {
	dir         string
	total, free space
}

// space is an amount of both things that a filesystem can run out of.
type space struct{ bytes, inodes int64 }

func disksOf(node kubelink.Config) disks {
	if node.InNamespaces {
		return unlimited{}
	}
	return mounted{}
}

// mounted are the disks that PID 1 has mounted.
type mounted struct{}

func (mounted) list() map[string]disk {
	names := []string{""}
	further, _ := os.ReadDir(layout.FurtherDisks) // there may be none
	for _, entry := range further {
		names = append(names, entry.Name())
	}
	found := map[string]disk{}
	for _, name := range names {
		var fs unix.Statfs_t
		if unix.Statfs(localpv.Dir(name), &fs) == nil {
			found[name] = disk{
				dir:   localpv.Dir(name),
				total: space{int64(fs.Blocks) * fs.Bsize, int64(fs.Files)},
				free:  space{int64(fs.Bavail) * fs.Bsize, int64(fs.Ffree)},
			}
		}
	}
	return found
}

func (mounted) create(path string, size int64) error     { return quota.LimitDir(path, size) }
func (mounted) limit(path string, size int64) error      { return quota.Limit(path, size) }
func (mounted) measure(path string) (quota.Usage, error) { return quota.Measure(path) }
