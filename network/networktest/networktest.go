// Package networktest gives a test a network of its own.
package networktest

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
)

// InOwnNetwork reports whether the test has a network namespace of its own, which has no way out. If not, it runs the
// test again in one, and the caller has only to return.
func InOwnNetwork(t *testing.T) bool {
	const variable = "KEELSON_TEST_OWN_NETWORK"
	if os.Getenv(variable) == t.Name() {
		return true
	}
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+t.Name(), "PATH="+os.Getenv("PATH")+":/usr/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, out)
	}
	return false
}
