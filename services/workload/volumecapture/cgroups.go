package volumecapture

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A cgroupFreezer pauses pods with the freezer of cgroup v2, which their processes cannot notice or undo.
type cgroupFreezer struct {
	// root is where the cgroups are mounted.
	root   string
	ledger *ledger
	// frozen has the directories of the cgroups that are to stay frozen.
	frozen []string
}

// cgroupOf returns the cgroup that pauses a container. That is its pod's, so that a container which starts meanwhile is
// paused too. But the kubelet can be set to give pods none.
func (f *cgroupFreezer) cgroupOf(c container) (string, error) {
	own := filepath.Clean(c.cgroup)
	if !filepath.IsAbs(own) || own == "/" {
		return "", fmt.Errorf("the pod %s cannot be paused, since its cgroup is %q", c.pod, c.cgroup)
	}
	if parent := filepath.Dir(own); filepath.Base(parent) == "pod"+c.podUID {
		return filepath.Join(f.root, parent), nil
	}
	return filepath.Join(f.root, own), nil
}

func (f *cgroupFreezer) freeze(ctx context.Context, containers []container) ([]int, error) {
	var holds []hold
	for _, c := range containers {
		dir, err := f.cgroupOf(c)
		if err != nil {
			return nil, err
		}
		if slices.Contains(f.frozen, dir) {
			continue
		}
		f.frozen = append(f.frozen, dir)
		setting, err := os.ReadFile(filepath.Join(dir, "cgroup.freeze"))
		if err != nil && !isAbsent(err) {
			return nil, err
		}
		if strings.TrimSpace(string(setting)) == "0" { // What somebody else has frozen is theirs to thaw.
			holds = append(holds, hold{Cgroup: dir})
		}
	}
	if err := f.ledger.pause(ctx, holds); err != nil {
		return nil, err
	}
	var pids []int
	for _, dir := range f.frozen {
		if err := await(ctx, func() (bool, error) { return isFrozen(dir) }); err != nil {
			return nil, err
		}
		found, err := processesUnder(dir)
		if err != nil {
			return nil, err
		}
		pids = append(pids, found...)
	}
	return pids, nil
}

func (f *cgroupFreezer) check(containers []container) error {
	for _, c := range containers {
		dir, err := f.cgroupOf(c)
		if err != nil {
			return err
		}
		if !slices.Contains(f.frozen, dir) {
			return ranMeanwhile(c)
		}
		// Not isFrozen: that is false for a moment when a process enters, though the process does not get to run.
		setting, err := os.ReadFile(filepath.Join(dir, "cgroup.freeze"))
		if isAbsent(err) {
			continue
		}
		if err != nil {
			return err
		}
		if strings.TrimSpace(string(setting)) != "1" {
			return ranMeanwhile(c)
		}
	}
	return nil
}

func setFrozen(cgroup string, frozen bool) error {
	setting := "0"
	if frozen {
		setting = "1"
	}
	if err := writeSetting(cgroup, "cgroup.freeze", setting); err != nil && !isAbsent(err) {
		return err
	}
	return nil
}

// writeSetting writes one of a cgroup's files, and never makes one.
func writeSetting(cgroup, file, value string) error {
	f, err := os.OpenFile(filepath.Join(cgroup, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.WriteString(value)
	return err
}

// isFrozen reports whether every task in and under a cgroup has left the kernel's calls, and stopped.
func isFrozen(cgroup string) (bool, error) {
	events, err := os.ReadFile(filepath.Join(cgroup, "cgroup.events"))
	if isAbsent(err) {
		return true, nil
	}
	return slices.Contains(strings.Split(string(events), "\n"), "frozen 1"), err
}

// processesUnder returns those in a cgroup and in all below it.
func processesUnder(cgroup string) ([]int, error) {
	var pids []int
	err := filepath.WalkDir(cgroup, func(path string, entry fs.DirEntry, err error) error {
		if isAbsent(err) {
			return nil
		}
		if err != nil || !entry.IsDir() {
			return err
		}
		listed, err := os.ReadFile(filepath.Join(path, "cgroup.procs"))
		// The processes of a threaded cgroup are listed in one above it.
		if err != nil && !isAbsent(err) && !errors.Is(err, unix.EOPNOTSUPP) {
			return err
		}
		for number := range strings.FieldsSeq(string(listed)) {
			pid, err := strconv.Atoi(number)
			if err != nil {
				return fmt.Errorf("list the processes of %s: %w", path, err)
			}
			pids = append(pids, pid)
		}
		return nil
	})
	return pids, err
}
