package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/base/retry"
)

// A Daemon is a process that outlives the command which started it. The value is
// the path of its lock and its log, without their extensions.
//
// The process inherits an exclusive lock, which ends exactly when it does. So
// an ID that the system has since given to another process is never signalled.
type Daemon string

// Start runs a command in the daemon's directory and in a session of its own. Its output goes to the log,
// and the lock is its first extra file.
func (d Daemon) Start(cmd *exec.Cmd) error {
	lock, err := os.OpenFile(string(d)+".lock", os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	// Whoever asks whether it runs holds the lock for an instant.
	tryLock := func() bool { return syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil }
	if !WaitFor(time.Second, tryLock) {
		return fmt.Errorf("%s is already running", d)
	}
	log, err := os.OpenFile(string(d)+".log", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	if err := lock.Truncate(0); err != nil {
		return err
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = filepath.Dir(string(d)), log, log
	cmd.ExtraFiles = slices.Insert(cmd.ExtraFiles, 0, lock)
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setsid = true
	closeInheritedOnExec()
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { _ = cmd.Wait() }() // its log says why it ended
	if _, err := lock.WriteString(strconv.Itoa(cmd.Process.Pid)); err != nil {
		killErr := cmd.Process.Kill()
		return errors.Join(err, killErr)
	}
	return nil
}

// PID returns 0 unless the process is running.
func (d Daemon) PID() int {
	lock, err := os.Open(string(d) + ".lock")
	if err != nil {
		return 0
	}
	defer lock.Close()
	var pid int
	if errors.Is(syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		_, _ = fmt.Fscan(lock, &pid) // empty while it is being started
	}
	return pid
}

// Kill returns once the process has ended.
func (d Daemon) Kill() error {
	pid := d.PID()
	if pid <= 0 {
		return nil
	}
	const patience = time.Minute
	if err := kill(pid, patience); err != nil {
		return fmt.Errorf("end process %d: %w", pid, err)
	}
	if !WaitFor(patience, func() bool { return d.PID() == 0 }) {
		return fmt.Errorf("process %d was killed, and its lock is still held", pid)
	}
	return nil
}

// Await waits until the process is ready, or says why it is not.
func (d Daemon) Await(ready func() bool) error {
	if WaitFor(time.Minute, func() bool { return d.PID() == 0 || ready() }) && d.PID() != 0 {
		return nil
	}
	err := fmt.Errorf("it did not start: %s", d.Output())
	killErr := d.Kill()
	return errors.Join(err, killErr)
}

// Output returns what the process has printed since it was last started.
func (d Daemon) Output() string {
	text, _ := os.ReadFile(string(d) + ".log")
	return strings.TrimSpace(string(text))
}

// WaitFor reports whether done has come true within the timeout.
func WaitFor(timeout time.Duration, done func() bool) bool {
	for range retry.PollFor(context.Background(), 50*time.Millisecond, timeout) {
		if done() {
			return true
		}
	}
	return false
}

// DialUnix connects to a socket whose path may be longer than the 108 bytes that an address holds.
func DialUnix(path string) (*net.UnixConn, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	short := fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: short})
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", path, errors.Unwrap(err))
	}
	return conn, nil
}
