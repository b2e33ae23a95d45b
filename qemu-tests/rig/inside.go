package rig

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
)

// Inside reaches into a machine in namespaces, as the host's root can. It stands in for a pair of hands
// at the disk, and for faults that strike a process.
type Inside struct{ *localcluster.Machine }

// Inside returns a node's machine, in a cluster whose driver is namespaces.
func (c Cluster) Inside(t testing.TB, name string) Inside {
	t.Helper()
	return Inside{c.Named(t, name)}
}

// Stored returns where the host finds a path under /state or /var, whether the machine is on or off.
func (m Inside) Stored(path ...string) string {
	return filepath.Join(m.Disk(), filepath.Join(path...))
}

// Own gives the node's root every file that the test has put on its disk.
func (m Inside) Own(t testing.TB) {
	t.Helper()
	disk, err := os.Stat(m.Disk())
	check(t, err)
	root := disk.Sys().(*syscall.Stat_t)
	check(t, filepath.WalkDir(m.Disk(), func(path string, _ fs.DirEntry, _ error) error {
		// A node that runs may remove a file at any moment.
		if info, err := os.Lstat(path); err == nil && int(info.Sys().(*syscall.Stat_t).Uid) == os.Getuid() {
			return os.Lchown(path, int(root.Uid), int(root.Gid))
		}
		return nil
	}))
}

// Init returns the host's ID of the node's PID 1, or 0 while there is none.
func (m Inside) Init() int {
	if monitor := m.PID(); monitor != 0 {
		if all := children()[monitor]; len(all) > 0 {
			return all[0]
		}
	}
	return 0
}

// Path returns where the host finds any file of the running node, such as one under /run.
func (m Inside) Path(name string) string { return fmt.Sprintf("/proc/%d/root%s", m.Init(), name) }

// Processes returns the host's IDs of all the node's processes, parents first.
func (m Inside) Processes() (pids []int) {
	below := children()
	if monitor := m.PID(); monitor != 0 && len(below[monitor]) > 0 {
		pids = []int{below[monitor][0]}
	}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, below[pids[i]]...)
	}
	return pids
}

// children returns the host's processes by their parents. It reads a file for each, so it is dear.
func children() map[int][]int {
	byParent := map[int][]int{}
	all, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is valid
	for _, file := range all {
		stat, _ := os.ReadFile(file) // it may have ended
		// After the name, which may hold anything, come the state and the parent.
		fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")")+1:]))
		if len(fields) > 1 {
			parent, _ := strconv.Atoi(fields[1])                      // the kernel wrote it
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file))) // the pattern matched digits
			byParent[parent] = append(byParent[parent], pid)
		}
	}
	return byParent
}

// Signal signals the child of the node's init that has a name, such as "consensus", once there is one.
func (m Inside) Signal(t testing.TB, name string, signal syscall.Signal) {
	t.Helper()
	graphtest.Eventually(t, time.Minute, func() error {
		if first := m.Init(); first != 0 {
			for _, pid := range children()[first] {
				if own, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(own) == name+"\n" {
					return syscall.Kill(pid, signal)
				}
			}
		}
		return fmt.Errorf("the init of %s has no child %s", m.Name, name)
	})
}

// Network returns the node's own.
func (m Inside) Network() Network { return Network(m.Init()) }

// Dial connects to an IP address and TCP port from the node's own network, as its programs do.
func (m Inside) Dial(ctx context.Context, address string) (net.Conn, error) {
	return m.Network().Dial(ctx, "tcp", address)
}

// PodNetwork returns that of a pod on the node, which is known by its host name.
func (m Inside) PodNetwork(t testing.TB, pod string) Network {
	t.Helper()
	for _, pid := range m.Processes() {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // it may have ended
		if slices.Contains(strings.Split(string(environment), "\x00"), "HOSTNAME="+pod) {
			return Network(pid)
		}
	}
	t.Fatalf("%s runs no pod %s", m.Name, pod)
	return 0
}
