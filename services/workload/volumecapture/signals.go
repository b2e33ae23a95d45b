package volumecapture

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A processID means one process, even once its PID has been reused.
type processID struct {
	PID   int    `json:"pid"`
	Start uint64 `json:"start"`
}

func idOf(stat procfs.ProcStat) processID { return processID{PID: stat.PID, Start: stat.Starttime} }

func statOf(pid int) (procfs.ProcStat, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return p.Stat()
}

// setStopped does nothing to a process that has ended.
func (id processID) setStopped(stopped bool) error {
	signal := unix.SIGCONT
	if stopped {
		signal = unix.SIGSTOP
	}
	stat, err := statOf(id.PID)
	if err == nil && idOf(stat) == id {
		err = unix.Kill(id.PID, signal)
	}
	if err != nil && !isAbsent(err) {
		return fmt.Errorf("send %s to the process %d: %w", unix.SignalName(signal), id.PID, err)
	}
	return nil
}

// isStill reports whether none of the process's threads can run.
func (id processID) isStill() (bool, error) {
	threads, err := namesIn(fmt.Sprintf("/proc/%d/task", id.PID))
	if err != nil {
		return false, err
	}
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread) // The kernel lists only numbers.
		stat, err := statOf(tid)
		if isAbsent(err) {
			continue
		}
		if err != nil {
			return false, err
		}
		if !strings.ContainsAny(stat.State, "TtZX") { // stopped, traced, or ended
			return false, nil
		}
	}
	return true, nil
}

// A signalFreezer pauses pods with SIGSTOP, on a node in namespaces, which has no cgroups.
//
// A pod's processes are its shim and all that descend from that, since a shim adopts orphans. With the shim stopped,
// nothing new starts in the pod.
type signalFreezer struct {
	ledger *ledger
	// still has the processes that are to stay stopped.
	still map[processID]bool
}

// freeze stops one generation after another. So no parent sees its child stop, and none is caught waiting in vfork for
// a child that has been stopped.
func (f *signalFreezer) freeze(ctx context.Context, containers []container) ([]int, error) {
	f.still = map[processID]bool{}
	var pids []int
	for len(containers) > 0 {
		generation, err := f.next(containers)
		if err != nil {
			return nil, err
		}
		if len(generation) == 0 {
			break
		}
		if err := f.stop(ctx, generation); err != nil {
			return nil, err
		}
		for _, stat := range generation {
			f.still[idOf(stat)] = true
			pids = append(pids, stat.PID)
		}
	}
	return pids, nil
}

func (f *signalFreezer) stop(ctx context.Context, generation []procfs.ProcStat) error {
	var holds []hold
	for _, stat := range generation {
		if stat.State != "T" { // What somebody else has stopped is theirs to continue.
			holds = append(holds, hold{Process: idOf(stat)})
		}
	}
	if err := f.ledger.pause(ctx, holds); err != nil {
		return err
	}
	for _, stat := range generation {
		if err := await(ctx, idOf(stat).isStill); err != nil {
			return err
		}
	}
	return nil
}

// next returns the shims that are not stopped yet, and the children of what is.
func (f *signalFreezer) next(containers []container) ([]procfs.ProcStat, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	stats := map[int]procfs.ProcStat{}
	// A shim works in the bundle of its pod's sandbox. So does runc, which it starts.
	inBundle := map[int]bool{}
	for _, p := range all {
		stat, err := p.Stat()
		if isAbsent(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		stats[p.PID] = stat
		dir, _ := p.Cwd() // One that has ended has none.
		inBundle[p.PID] = slices.ContainsFunc(containers, func(c container) bool { return c.bundle == dir })
	}
	var found []procfs.ProcStat
	for pid, stat := range stats {
		isShim := inBundle[pid] && !inBundle[stat.PPID]
		if !f.still[idOf(stat)] && (isShim || f.still[idOf(stats[stat.PPID])]) {
			found = append(found, stat)
		}
	}
	return found, nil
}

func (f *signalFreezer) check(containers []container) error {
	if len(containers) == 0 {
		return nil
	}
	for id := range f.still {
		still, err := id.isStill()
		if err != nil {
			return err
		}
		if !still {
			return fmt.Errorf("the process %d of a pod was continued during the pause", id.PID)
		}
	}
	started, err := f.next(containers)
	if err != nil {
		return err
	}
	if len(started) > 0 {
		return fmt.Errorf("the process %d of a pod started during the pause", started[0].PID)
	}
	return nil
}
