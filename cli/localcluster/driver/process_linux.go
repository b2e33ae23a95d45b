package driver

import (
	"errors"
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// kill returns once the process has ended. The first process of a PID namespace gives up its files at once,
// but ends only after all others in it.
func kill(pid int, patience time.Duration) error {
	fd, err := unix.PidfdOpen(pid, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
		return err
	}
	ended := func() bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 100) // a signal may interrupt it
		return ready > 0
	}
	if !WaitFor(patience, ended) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// closeInheritedOnExec keeps descriptors that we have inherited, such as a script's lock or pipe, from being passed
// to a process that outlives us.
func closeInheritedOnExec() {
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) // QEMU runs on kernels that lack the call too
}
