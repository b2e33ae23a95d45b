package rig

import (
	"flag"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const apartVariable = "KEELSON_TEST_APART"

// Apart reports whether a test or a benchmark has a network namespace of its own, with only loopback in it.
// If not, it runs it again in one, and the caller has only to return. Nothing can be downloaded from there.
//
// An operator's home learns the addresses of a rack's controllers, and tries them. On the host's own network
// they would be somebody else's.
func Apart(t testing.TB) bool {
	t.Helper()
	if os.Getenv(apartVariable) == t.Name() {
		check(t, netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}))
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v")
	cmd.Env = append(os.Environ(), apartVariable+"="+t.Name())
	only := "^" + t.Name() + "$"
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		cmd.Args = append(cmd.Args, "-test.run=^$", "-test.benchtime=1x", "-test.bench="+only)
		cmd.Stdout = os.Stdout
	} else {
		_, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
		cmd.Args = append(cmd.Args, "-test.run="+only+"/"+subtests)
		cmd.Stdout = t.Output()
	}
	cmd.Stderr = cmd.Stdout
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	// Root needs no user namespace, and one that maps a single ID would leave none for machines in namespaces.
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_ADMIN}
	}
	runtime.LockOSThread() // the signal comes when the thread that forked ends
	defer runtime.UnlockOSThread()
	check(t, cmd.Run())
	return false
}
