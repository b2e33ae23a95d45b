package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

// verdict takes the failures that are meant for a test.
type verdict struct {
	testing.TB
	failures []string
}

func (v *verdict) Errorf(format string, args ...any) {
	v.failures = append(v.failures, fmt.Sprintf(format, args...))
}

func (v *verdict) Failed() bool { return len(v.failures) > 0 }

func TestAPanicInAnyRunFailsTheTestAndEveryConsoleIsKept(t *testing.T) {
	const panicked = "[  121.0] Kernel panic - not syncing: Fatal exception"
	dir, failures := t.TempDir(), t.TempDir()
	watched := watchConsoles(dir)
	Cluster{consoles: watched}.ExpectPanic("Attempted to kill init")
	runs := []string{panicked + "\n", "Kernel panic - not syncing: Attempted to kill init!\n", "third\n", "fourth\n"}
	m := driver.Machine{Dir: filepath.Join(dir, "worker-1")}
	check(t, os.Mkdir(m.Dir, 0o700))
	for _, text := range runs {
		check(t, m.ClearLastRun())
		check(t, os.WriteFile(m.File(driver.ConsoleFile), []byte(text), 0o600))
		watched.collect()
	}
	check(t, os.RemoveAll(m.Dir))

	v := &verdict{TB: t}
	watched.finish(v, failures)
	if want := []string{"the kernel of worker-1 has failed: " + panicked}; !slices.Equal(v.failures, want) {
		t.Errorf("the failures are %q", v.failures)
	}
	files, err := filepath.Glob(filepath.Join(failures, t.Name(), "*", "worker-1.*.log"))
	check(t, err)
	var kept []string
	for _, file := range files {
		kept = append(kept, string(read(t, file)))
	}
	if !slices.Equal(kept, runs) {
		t.Errorf("these were kept: %q", kept)
	}
}

func TestOnlyTheKernelsOwnFaultsCount(t *testing.T) {
	for line, fault := range map[string]bool{
		"Oops: 0002 [#1] PREEMPT SMP NOPTI": true,
		"Oops: general protection fault, probably for non-canonical address 0xdead: 0000 [#2] SMP": true,
		"Oops: invalid opcode: 0000 [#1] PREEMPT SMP NOPTI":                                        true,
		"traps: sh[71] general protection fault ip:4011 sp:7ffc error:0 in busybox":                false,
		"Command line: console=ttyS0 panic=10 oops=panic":                                          false,
	} {
		if got := len(unexpectedFaults(line, nil)) == 1; got != fault {
			t.Errorf("%q counts as a fault: %t", line, got)
		}
	}
}
