// Package reserved keeps a part of the machine for the system, so that no pod can take the node down.
//
// The kubelet holds pods to the rest. The weights here decide who goes first while all are busy.
package reserved

import (
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kernel/sysctl"
)

const mib, gib = 1 << 20, 1 << 30

// Resources are those of a machine, or a share of them. Memory and Disk are in bytes.
type Resources struct{ Memory, MilliCPU, PIDs, Disk int64 }

// Measure returns this machine's resources.
func Measure() (Resources, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return Resources{}, err
	}
	var data unix.Statfs_t
	if err := unix.Statfs(layout.Data, &data); err != nil {
		return Resources{}, err
	}
	r := Resources{
		Memory:   int64(info.Totalram) * int64(info.Unit),
		MilliCPU: 1000 * int64(runtime.NumCPU()),
		PIDs:     1 << 30, // until the kernel's limits are read below
		Disk:     int64(data.Blocks) * data.Bsize,
	}
	for _, name := range []string{"kernel.threads-max", "kernel.pid_max"} {
		text, err := sysctl.Get(name)
		if err != nil {
			return Resources{}, err
		}
		limit, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if err != nil {
			return Resources{}, err
		}
		r.PIDs = min(r.PIDs, limit)
	}
	return r, nil
}

// System returns the share that pods do not get. A controller's is larger.
//
// Most PIDs are in it. The kernel allows some 8,000 tasks for each GiB, but so many would use up the memory first, and
// then stall the system while they all reclaim it.
func (r Resources) System(controller bool) Resources {
	s := Resources{
		Memory:   96*mib + min(r.Memory/20, 4*gib),
		MilliCPU: 50 + r.MilliCPU/100,
		PIDs:     r.PIDs * 70 / 100,
		Disk:     r.Disk / 50,
	}
	if controller {
		s.Memory += 320*mib + min(r.Memory/20, 8*gib)
		s.MilliCPU *= 2
	}
	s.Memory = min(s.Memory, r.Memory*2/3) / mib * mib
	return s
}

// Margin returns the free memory and the free PIDs below which the kubelet evicts pods. The PIDs are more than the
// system's share, so that a pod which forks without end is evicted before it has used up the pods' share.
func (r Resources) Margin() Resources {
	return Resources{Memory: min(100*mib, r.Memory/16), PIDs: r.PIDs * 75 / 100}
}
