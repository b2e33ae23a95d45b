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

// Resources are a machine's, or a part of them. Memory and Disk are in bytes.
type Resources struct{ Memory, MilliCPU, PIDs, Disk int64 }

// Measure returns this machine's.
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
		int64(info.Totalram) * int64(info.Unit),
		1000 * int64(runtime.NumCPU()),
		1 << 30,
		int64(data.Blocks) * data.Bsize,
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

// System returns the part that pods do not get. A controller's is larger.
// The kernel allows some 8,000 tasks for each GiB. So many would use up the memory first, and then stall the system while they all reclaim it.
func (r Resources) System(controller bool) Resources {
	s := Resources{
		Memory:   96*mib + min(r.Memory/20, 4*gib),
		MilliCPU: 50 + r.MilliCPU/100,
		PIDs:     r.PIDs * 70 / 100,
		Disk:     r.Disk / 50,
	}
	if controller {
		s.Memory, s.MilliCPU = s.Memory+320*mib+min(r.Memory/20, 8*gib), 2*s.MilliCPU
	}
	s.Memory = min(s.Memory, r.Memory*2/3) / mib * mib
	return s
}

// Margin returns how little free memory, and how few free PIDs, have the kubelet evict pods.
// The second is above the system's part: a pod that forks without end is then evicted, and does not only fill the pods' share.
func (r Resources) Margin() Resources {
	return Resources{Memory: min(100*mib, r.Memory/16), PIDs: r.PIDs * 75 / 100}
}
