package driver_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster/driver"
	"github.com/keelson-os/keelson/image/imagetest"
)

func TestADaemonRunsOnceAndUntilItIsKilled(t *testing.T) {
	d := driver.Daemon(filepath.Join(t.TempDir(), "sleeper"))
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	imagetest.Must(t, d.Start(cmd))
	if d.PID() != cmd.Process.Pid {
		t.Errorf("its ID is %d, want %d", d.PID(), cmd.Process.Pid)
	}
	if d.Start(exec.CommandContext(t.Context(), "sleep", "600")) == nil {
		t.Error("it was started twice")
	}
	imagetest.Must(t, d.Kill())
	if d.PID() != 0 {
		t.Error("it still runs")
	}
}

func TestAnIDInALockThatNobodyHoldsIsNotBelieved(t *testing.T) {
	d := driver.Daemon(filepath.Join(t.TempDir(), "gone"))
	imagetest.Must(t, os.WriteFile(string(d)+".lock", []byte(strconv.Itoa(os.Getpid())), 0o600))
	if pid := d.PID(); pid != 0 {
		t.Errorf("process %d is taken for the daemon", pid)
	}
}

func TestADaemonThatEndsAtOnceIsQuoted(t *testing.T) {
	d := driver.Daemon(filepath.Join(t.TempDir(), "failing"))
	imagetest.Must(t, d.Start(exec.CommandContext(t.Context(), "echo", "no such option")))
	if err := d.Await(func() bool { return false }); err == nil || !strings.Contains(err.Error(), "no such option") {
		t.Errorf("the error is: %v", err)
	}
}

func TestASocketIsReachedByAPathOfAnyLength(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	imagetest.Must(t, os.Mkdir(dir, 0o700))
	t.Chdir(dir)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "test.sock"})
	imagetest.Must(t, err)
	defer listener.Close()
	conn, err := driver.DialUnix(filepath.Join(dir, "test.sock"))
	imagetest.Must(t, err)
	conn.Close()
}
