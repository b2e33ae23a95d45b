package mirror

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
)

// In these environment variables the initramfs tells PID 1 which mirror was booted, and why that may not be used.
const (
	BootedVariable  = "KEELSON_MIRROR"
	RefusalVariable = "KEELSON_MIRROR_REFUSAL"
)

// arrayName is out of the way of pods that make arrays of their own, which count from md0.
const arrayName = "md127"

// These are in KiB a second. The kernel's default is a tenth of what an SSD can do, and a rebuild gives way to other
// work in any case. A scrub is in no hurry.
const (
	rebuildSpeed = "2000000"
	scrubSpeed   = "48000"
)

// An Array is the mirror in the kernel. Documentation/admin-guide/md.rst describes its files.
type Array struct {
	// Sys is where sysfs is mounted.
	Sys string
}

func (a Array) dir() string { return filepath.Join(a.Sys, "block", arrayName, "md") }

func (a Array) set(name, value string) error {
	if err := os.WriteFile(filepath.Join(a.dir(), name), []byte(value), 0); err != nil {
		return fmt.Errorf("set the mirror's %s to %s: %w", name, value, errors.Unwrap(err))
	}
	return nil
}

// Assemble hands the kernel the halves that may be used, and returns the current ones that it has taken. It writes
// nothing to those. The module "raid1" must be loaded.
func (a Array) Assemble(all Verdicts) (current []Half, err error) {
	newArray := filepath.Join(a.Sys, "module/md_mod/parameters/new_array")
	if err := os.WriteFile(newArray, []byte(arrayName), 0); err != nil {
		return nil, err
	}
	if err := a.set("metadata_version", "1.2"); err != nil {
		return nil, err
	}
	var errs []error
	for _, h := range all.In(Current) {
		if err := a.bind(h.Path); err != nil {
			errs = append(errs, err)
			continue
		}
		current = append(current, h)
	}
	if len(current) == 0 {
		return nil, errors.Join(errs...)
	}
	for _, h := range all.In(Rebuilding) {
		_ = a.resume(h, current[0]) // the node then says that it has one half, and that this one is incomplete
	}
	return current, nil
}

// resume has the kernel go on with a rebuild. After a power cut it must begin again: a write that was under way may
// have reached only one disk, and the kernel does not look for those in a mirror that has one whole half.
func (a Array) resume(h, source Half) error {
	if source.sb.ResyncOffset != allInSync {
		restart := func(f *os.File, _ int64) error { return h.restartRebuild(f) }
		if err := (&disk.Disk{Path: h.Path}).Open(os.O_RDWR, restart); err != nil {
			return err
		}
	}
	return a.bind(h.Path)
}

// bind takes the device file of a half.
func (a Array) bind(half string) error {
	member := filepath.Base((&disk.Disk{Path: half}).Partition(disk.Member))
	return a.set("new_dev", drives.Attribute(filepath.Join(a.Sys, "class", "block", member), "dev"))
}

// Run starts the assembled mirror, and returns it as a disk with its partitions.
func (a Array) Run() (*disk.Disk, error) {
	if err := a.set("array_state", "active"); err != nil {
		return nil, err
	}
	// By default the kernel marks the mirror clean after 0.2 s, and most of etcd's commits would first have to wait
	// for the mark to be taken back.
	if err := a.set("safe_mode_delay", "10"); err != nil {
		return nil, err
	}
	if err := a.set("sync_speed_max", rebuildSpeed); err != nil {
		return nil, err
	}
	d := &disk.Disk{Path: "/dev/" + arrayName}
	return d, d.Rescan()
}

// Add has the kernel rebuild the running mirror on a disk that [Half.MakePartner] has prepared.
func (a Array) Add(half string) error {
	if err := a.set("sync_speed_max", rebuildSpeed); err != nil {
		return err
	}
	if err := a.bind(half); err != nil {
		return err
	}
	return a.set("sync_action", "idle") // which has the kernel look for work
}

// Scrub has the kernel read all of both halves, and rewrite from the other whatever it cannot read on one.
func (a Array) Scrub() error {
	if err := a.set("sync_action", "check"); err != nil {
		return err
	}
	return a.set("sync_speed_max", scrubSpeed)
}

// A Member is a half that the kernel holds.
type Member struct {
	// Partition is the name of its member partition.
	Partition string
	// Path is the device file of its disk, or "" if that was pulled out.
	Path string
	// Whole says that it has every write, and Failed that the kernel has given it up.
	Whole, Failed bool
}

// Members returns the halves that the kernel holds.
func (a Array) Members() (members []Member) {
	dirs, _ := filepath.Glob(filepath.Join(a.dir(), "dev-*")) // the pattern is valid
	for _, dir := range dirs {
		flags := strings.Split(drives.Attribute(dir, "state"), ",")
		m := Member{
			Partition: strings.TrimPrefix(filepath.Base(dir), "dev-"),
			Whole:     slices.Contains(flags, "in_sync"),
			Failed:    slices.Contains(flags, "faulty"),
		}
		if partition, err := filepath.EvalSymlinks(filepath.Join(dir, "block")); err == nil {
			m.Path = "/dev/" + filepath.Base(filepath.Dir(partition))
		}
		members = append(members, m)
	}
	return members
}

// Fail has the kernel give a half up. Never call it for the last that is whole.
func (a Array) Fail(m Member) error { return a.set("dev-"+m.Partition+"/state", "faulty") }

// Release has the kernel let go of a half that has failed. It refuses while requests to that are under way.
func (a Array) Release(m Member) error { return a.set("dev-"+m.Partition+"/state", "remove") }

// Rebuild reports whether the kernel is filling a half, and how far it has got.
func (a Array) Rebuild() (percent int, underWay bool) {
	if drives.Attribute(a.dir(), "sync_action") != "recover" {
		return 0, false
	}
	var done, total int64
	_, err := fmt.Sscanf(drives.Attribute(a.dir(), "sync_completed"), "%d / %d", &done, &total)
	if err != nil || total == 0 { // it is about to begin
		return 0, true
	}
	return int(100 * done / total), true
}

// Changes returns a channel that is closed at the next change of any array, or when ctx ends. The kernel reports a
// half that fails, comes or goes, and each percent of a rebuild.
func Changes(ctx context.Context) (<-chan struct{}, error) {
	// Go's poller would consume the event, so it must not know of these two.
	status, err := unix.Open("/proc/mdstat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open /proc/mdstat", err)
	}
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return nil, errors.Join(err, unix.Close(status))
	}
	context.AfterFunc(ctx, func() { _ = unix.Close(pipe[1]) }) // which the other end sees
	changed := make(chan struct{})
	go func() {
		defer close(changed)
		watched := []unix.PollFd{{Fd: int32(status), Events: unix.POLLPRI}, {Fd: int32(pipe[0]), Events: unix.POLLIN}}
		for {
			if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
				break
			}
		}
		_, _ = unix.Close(status), unix.Close(pipe[0]) // neither was written to
	}()
	return changed, nil
}
