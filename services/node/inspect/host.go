// Package inspect reads the state of the machine, for "keelson inspect" and "keelson status". It changes nothing.
package inspect

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/storage/drives"
)

// validText replaces what is not UTF-8, since one stray byte in a name would make a whole reply unsendable.
func validText(name string) string { return strings.ToValidUTF8(name, "\ufffd") }

// Processes returns the machine's processes, by PID. It leaves out those that end meanwhile.
func Processes() (rows []*nodev1.Process, err error) {
	all, err := procfs.AllProcs()
	slices.SortFunc(all, func(a, b procfs.Proc) int { return a.PID - b.PID })
	for _, p := range all {
		stat, err := p.Stat()
		if err != nil {
			continue
		}
		row := &nodev1.Process{
			Pid:           int32(p.PID),
			Parent:        int32(stat.PPID),
			Name:          validText(stat.Comm),
			State:         stat.State,
			Threads:       int32(stat.NumThreads),
			ResidentBytes: int64(stat.ResidentMemory()),
			CpuSeconds:    stat.CPUTime(),
		}
		if groups, _ := p.Cgroups(); len(groups) > 0 {
			row.Cgroup = validText(groups[len(groups)-1].Path)
		}
		rows = append(rows, row)
	}
	return rows, err
}

// Disks returns the block devices that are not empty.
func Disks() ([]*nodev1.Disk, error) { return disksIn("/sys/class/block") }

func disksIn(class string) ([]*nodev1.Disk, error) {
	dirs, err := filepath.Glob(filepath.Join(class, "*"))
	var rows []*nodev1.Disk
	for _, dir := range dirs {
		d := drives.Describe(dir)
		if d.Size == 0 {
			continue
		}
		kind, label := kindAndLabel(dir)
		rows = append(rows, &nodev1.Disk{
			Name:      d.Name,
			Kind:      kind,
			SizeBytes: d.Size,
			Label:     label,
			Model:     d.Model,
			Serial:    d.Serial,
			Wwn:       d.WWN,
		})
	}
	return rows, err
}

func kindAndLabel(dir string) (kind, label string) {
	if name := drives.Attribute(dir, "dm/name"); name != "" {
		return "mapping", name
	}
	if drives.Attribute(dir, "partition") == "" {
		if drives.Attribute(dir, "md/level") != "" {
			return "raid", ""
		}
		return "disk", ""
	}
	_, rest, _ := strings.Cut(drives.Attribute(dir, "uevent"), "PARTNAME=")
	label, _, _ = strings.Cut(rest, "\n")
	return "partition", label
}

// Mounts returns the mounted filesystems. It gives sizes only for local ones, since asking a dead server would hang.
func Mounts() (rows []*nodev1.Mount, err error) {
	all, err := procfs.GetMounts()
	for _, m := range all {
		row := &nodev1.Mount{}
		if slices.Contains([]string{"ext4", "xfs", "btrfs", "vfat", "erofs", "tmpfs"}, m.FSType) {
			row = Usage(m.MountPoint)
		}
		_, row.ReadOnly = m.Options["ro"]
		row.Path = validText(m.MountPoint)
		row.Source = validText(m.Source)
		row.Type = validText(m.FSType)
		rows = append(rows, row)
	}
	return rows, err
}

// Usage returns the size and the free space of a filesystem. Both are 0 if it cannot be asked.
func Usage(path string) *nodev1.Mount {
	var fs unix.Statfs_t
	_ = unix.Statfs(path, &fs)
	return &nodev1.Mount{
		Path:      path,
		SizeBytes: int64(fs.Blocks) * fs.Bsize,
		FreeBytes: int64(fs.Bavail) * fs.Bsize,
		ReadOnly:  fs.Flags&unix.ST_RDONLY != 0,
	}
}

// Load returns the load average over a minute, and the memory and what is available of it, in bytes.
func Load() (load float64, memory, available int64) {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad pointer
	load = float64(info.Loads[0]) / (1 << unix.SI_LOAD_SHIFT)
	return load, int64(info.Totalram) * int64(info.Unit), availableMemory()
}

// availableMemory returns 0 if it cannot be read.
func availableMemory() int64 {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	memory, err := proc.Meminfo()
	if err != nil || memory.MemAvailableBytes == nil {
		return 0
	}
	return int64(*memory.MemAvailableBytes)
}

// HasErrors reports whether an ext4 filesystem has met damage since it was last checked.
func HasErrors(path string) bool {
	var info unix.Stat_t
	if unix.Stat(path, &info) != nil {
		return false
	}
	count, err := os.ReadFile(fmt.Sprintf("/sys/fs/ext4/dm-%d/errors_count", unix.Minor(info.Dev)))
	return err == nil && string(count) != "0\n"
}
