package namespaces

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// This file looks at the host, to see what a cluster does to it. It changes nothing there.

// A hostView is what a cluster must leave alone.
type hostView struct {
	// lines has one for each mount, link and route.
	lines   []string
	sysctls map[string]string
}

func lookAtHost(t *testing.T) hostView {
	t.Helper()
	view := hostView{sysctls: hostSysctls(t)}
	for mount := range strings.Lines(string(rig.Must[[]byte](t)(os.ReadFile("/proc/self/mountinfo")))) {
		view.lines = append(view.lines, "the mount "+strings.TrimSpace(mount))
	}
	for _, link := range rig.Must[[]netlink.Link](t)(netlink.LinkList()) {
		view.lines = append(view.lines, fmt.Sprintf("the link %s, %s", link.Attrs().Name, link.Attrs().Flags))
	}
	for _, route := range rig.Must[[]netlink.Route](t)(netlink.RouteList(nil, netlink.FAMILY_ALL)) {
		view.lines = append(view.lines, "the route "+route.String())
	}
	return view
}

// hostSysctls returns those that can be set. The others are counters and the like.
func hostSysctls(t *testing.T) map[string]string {
	t.Helper()
	// The kernel itself changes the first two, and reading the third is an order to it.
	restless := []string{"ns_last_pid", "perf_event_max_sample_rate", "stat_refresh"}
	values := map[string]string{}
	// A directory that cannot be read is left out, and so is a file.
	_ = filepath.WalkDir("/proc/sys", func(path string, entry fs.DirEntry, _ error) error {
		info, err := os.Lstat(path)
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o200 != 0 && !slices.Contains(restless, entry.Name()) {
			if value, err := os.ReadFile(path); err == nil {
				values[path] = string(value)
			}
		}
		return nil
	})
	if values["/proc/sys/kernel/panic"] == "" {
		t.Fatal("the host's sysctls cannot be read")
	}
	return values
}

func (before hostView) checkUnchanged(t *testing.T) {
	now := lookAtHost(t)
	for _, line := range now.lines {
		if !slices.Contains(before.lines, line) {
			t.Errorf("the host has gained %s", line)
		}
	}
	for _, line := range before.lines {
		if !slices.Contains(now.lines, line) {
			t.Errorf("the host has lost %s", line)
		}
	}
	for path, value := range before.sysctls {
		rig.Equal(t, path, now.sysctls[path], value)
	}
}

func (p podPair) noProcessIsTheHostsRoot(t *testing.T) {
	for _, node := range []string{rig.Node, rig.Worker} {
		var names []string
		for _, pid := range p.Inside(t, node).Processes() {
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
			if err != nil {
				continue // it has ended
			}
			fields := map[string][]string{}
			for line := range strings.Lines(string(status)) {
				key, values, _ := strings.Cut(line, ":")
				fields[key] = strings.Fields(values)
			}
			names = append(names, fields["Name"]...)
			ids := slices.Concat(fields["Uid"], fields["Gid"], fields["Groups"])
			if len(ids) == 0 || slices.Contains(ids, "0") {
				t.Errorf("%s of %s has the users %v, and the groups %v and %v",
					fields["Name"], node, fields["Uid"], fields["Gid"], fields["Groups"])
			}
		}
		for _, name := range []string{"keelson-init", "kubernetes", "httpd"} {
			if !slices.Contains(names, name) {
				t.Errorf("%s was not among the processes of %s: %v", name, node, names)
			}
		}
	}
}

// watchedProcesses holds a pidfd for each process, by its ID, so that a later one with that ID is not taken for it.
type watchedProcesses map[int]int

// watchProcesses watches all that running nodes have, and the host's process that is each machine.
func watchProcesses(t *testing.T, c rig.Cluster, nodes ...string) watchedProcesses {
	t.Helper()
	watched := watchedProcesses{}
	for _, name := range nodes {
		node := c.Inside(t, name)
		pids := node.Processes()
		if len(pids) < 2 {
			t.Fatalf("%s has only the processes %v", name, pids)
		}
		watched.add(t, append(pids, node.PID())...)
	}
	return watched
}

func (w watchedProcesses) add(t *testing.T, pids ...int) {
	t.Helper()
	for _, pid := range pids {
		fd, err := unix.PidfdOpen(pid, 0)
		if errors.Is(err, unix.ESRCH) {
			continue
		} else if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { unix.Close(fd) })
		w[pid] = fd
	}
}

// checkEnded waits for each to end. A machine counts as off as soon as its process has closed its files.
func (w watchedProcesses) checkEnded(t *testing.T) {
	t.Helper()
	graphtest.Eventually(t, 30*time.Second, func() error {
		for pid, fd := range w {
			if ended, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); ended != 1 {
				return errors.Join(fmt.Errorf("the process %d is left", pid), err)
			}
		}
		return nil
	})
}

// networkProcess returns the ID of the process that is the network of the local cluster in a home.
func networkProcess(t *testing.T, home string) (pid int) {
	t.Helper()
	lock := rig.Must[[]byte](t)(os.ReadFile(filepath.Join(home, "local", "lan.lock")))
	rig.Must[int](t)(fmt.Sscan(string(lock), &pid))
	return pid
}

func checkOnlyTheOwnersFilesAreLeft(t *testing.T, home string) {
	t.Helper()
	err := filepath.Walk(home, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		ofANode := int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid()
		if ofANode || strings.HasPrefix(path, filepath.Join(home, "local")) {
			return fmt.Errorf("%s is left", path)
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}
