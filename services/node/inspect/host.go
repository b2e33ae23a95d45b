// Package inspect reads the state of the machine. It changes nothing.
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

// text keeps one stray byte in a name from making a whole reply unsendable.
func text(name string) string { return strings.ToValidUTF8(name, "\ufffd") }

// Processes leaves out those that end meanwhile.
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
			Name:          text(stat.Comm),
			State:         stat.State,
			Threads:       int32(stat.NumThreads),
			ResidentBytes: int64(stat.ResidentMemory()),
			CpuSeconds:    stat.CPUTime(),
		}
		if groups, _ := p.Cgroups(); len(groups) > 0 {
			row.Cgroup = text(groups[len(groups)-1].Path)
		}
		rows = append(rows, row)
	}
	return rows, err
}

// Disks returns the block devices that are not empty.
func Disks() (rows []*nodev1.Disk, err error) {
	all, err := filepath.Glob("/sys/class/block/*")
	for _, dir := range all {
		read := func(name string) string { return drives.Attribute(dir, name) }
		d := drives.Describe(dir)
		row := &nodev1.Disk{
			Name:      d.Name,
			Kind:      "disk",
			SizeBytes: d.Size,
			Label:     read("dm/name"),
			Model:     d.Model,
			Serial:    d.Serial,
			Wwn:       d.WWN,
		}
		if row.Label != "" {
			row.Kind = "mapping"
		} else if read("partition") != "" {
			_, name, _ := strings.Cut(read("uevent"), "PARTNAME=")
			row.Kind = "partition"
			row.Label, _, _ = strings.Cut(name, "\n")
		}
		if d.Size > 0 {
			rows = append(rows, row)
		}
	}
	return rows, err
}

// Mounts gives sizes only for local filesystems, since asking a dead server would hang.
func Mounts() (rows []*nodev1.Mount, err error) {
	all, err := procfs.GetMounts()
	for _, m := range all {
		row := &nodev1.Mount{}
		if slices.Contains([]string{"ext4", "xfs", "btrfs", "vfat", "erofs", "tmpfs"}, m.FSType) {
			row = Usage(m.MountPoint)
		}
		_, row.ReadOnly = m.Options["ro"]
		row.Path, row.Source, row.Type = text(m.MountPoint), text(m.Source), text(m.FSType)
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
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if m, err := proc.Meminfo(); err == nil && m.MemAvailableBytes != nil {
			available = int64(*m.MemAvailableBytes)
		}
	}
	return float64(info.Loads[0]) / (1 << unix.SI_LOAD_SHIFT), int64(info.Totalram) * int64(info.Unit), available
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
