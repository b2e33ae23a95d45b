// Package attached finds the volumes that have been attached for pods, and takes them down without waiting for good.
//
// Such a volume depends on a server, which may be gone. A call that reaches it may then never return, so nothing here
// makes one except in a goroutine that can be left behind.
package attached

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
)

// A Volume is a filesystem that is not the node's own, or a block device that the kubelet hands to a pod as it is.
type Volume struct {
	// Source is a device file or a server's export.
	Source string
	// Raw says that it is a block device, which is mounted at each of the paths as a single file.
	Raw bool
	// Number is the filesystem's device, as MAJOR:MINOR. A raw volume has none.
	Number string
	// Paths are where it is mounted, from the oldest mount on.
	Paths []string
}

// Volumes returns those that are attached now.
func Volumes() ([]Volume, error) {
	all, err := mountinfo.GetMounts(nil)
	return among(all), err
}

func among(all []*mountinfo.Info) (volumes []Volume) {
	own := map[string]bool{}
	for _, m := range all {
		if isTheNodes(m.Mountpoint) {
			own[number(m)] = true
		}
	}
	for _, m := range all {
		var v Volume
		switch {
		case m.FSType == "devtmpfs" && strings.HasPrefix(m.Mountpoint, layout.KubeletRoot+"/"):
			v = Volume{Source: filepath.Join("/dev", m.Root), Raw: true}
		case holdsData(m) && !own[number(m)]:
			v = Volume{Source: m.Source, Number: number(m)}
		default:
			continue
		}
		i := slices.IndexFunc(volumes, v.isSame)
		if i < 0 {
			i, volumes = len(volumes), append(volumes, v)
		}
		volumes[i].Paths = append(volumes[i].Paths, m.Mountpoint)
	}
	return volumes
}

func (v Volume) isSame(other Volume) bool {
	return v.Number == other.Number && (!v.Raw || v.Source == other.Source)
}

func number(m *mountinfo.Info) string { return fmt.Sprintf("%d:%d", m.Major, m.Minor) }

func isTheNodes(mountPoint string) bool {
	own := []string{"/", layout.State, layout.Data, layout.ESPMount, layout.ESPCopyMount, layout.SeedMount}
	return slices.Contains(own, mountPoint) || filepath.Dir(mountPoint) == layout.FurtherDisks
}

// holdsData reports whether a filesystem keeps its files on a device or a server, and not in memory.
func holdsData(m *mountinfo.Info) bool {
	kind, _, _ := strings.Cut(m.FSType, ".") // FUSE adds the name of its program
	remote := []string{"nfs", "nfs4", "cifs", "smb3", "ceph", "fuse"}
	return slices.Contains(remote, kind) || m.Major != 0 || kind == "btrfs"
}

// Devices returns the block devices that pods' volumes are on, as MAJOR:MINOR.
func Devices() map[string]bool {
	volumes, _ := Volumes() // with no /proc there are no pods
	numbers := map[string]bool{}
	for _, v := range volumes {
		var device unix.Stat_t
		if strings.HasPrefix(v.Source, "/dev/") && unix.Stat(v.Source, &device) == nil {
			numbers[fmt.Sprintf("%d:%d", unix.Major(device.Rdev), unix.Minor(device.Rdev))] = true
		}
		if !v.Raw { // its source may be a name that only a driver's container knows
			numbers[v.Number] = true
		}
	}
	return numbers
}
