package process

import (
	"os/signal"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestStraySignalsEndChildrenButNotThisProcess(t *testing.T) {
	DisregardSignals()
	defer signal.Reset(unix.SIGHUP, unix.SIGTERM)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, stray := range []unix.Signal{unix.SIGHUP, unix.SIGTERM} {
		// One that a thread sends to itself is handled before the call returns.
		if err := unix.Tgkill(unix.Getpid(), unix.Gettid(), stray); err != nil {
			t.Fatal(err)
		}
		child := shell(t, "exec sleep 10")
		child.Signal(stray)
		if err := child.Wait(); err == nil || err.Error() != "killed by "+unix.SignalName(stray) {
			t.Errorf("a child that got %s ended with %v", unix.SignalName(stray), err)
		}
	}
}
