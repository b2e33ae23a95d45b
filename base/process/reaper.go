package process

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Reaper waits for all children of this process. There must be only one.
type Reaper struct {
	cgroups string

	mu       sync.Mutex // held while starting, reaping or signalling, so that a PID means one process
	children map[int]*Process
}

// NewReaper starts reaping. Each child gets a cgroup of its name under the
// directory cgroups, unless that is empty.
func NewReaper(cgroups string) *Reaper {
	r := &Reaper{cgroups: cgroups, children: map[int]*Process{}}
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for {
			r.reap()
			<-exits
		}
	}()
	return r
}

func (r *Reaper) reap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		if p := r.children[pid]; p != nil {
			delete(r.children, pid)
			p.status = status
			close(p.done)
		}
	}
}

// AwaitChildless waits until this process has no children. For PID 1 that means
// that no other program runs.
func (r *Reaper) AwaitChildless() {
	for {
		err := unix.Waitid(unix.P_ALL, 0, &unix.Siginfo{}, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
		if errors.Is(err, unix.ECHILD) {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// A Process is a child that was started through a [Reaper].
type Process struct {
	PID    int
	reaper *Reaper
	done   chan struct{}
	status syscall.WaitStatus
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the process, and returns an [ExitError] unless it exited with 0.
func (p *Process) Wait() error {
	<-p.done
	if p.status.Exited() && p.status.ExitStatus() == 0 {
		return nil
	}
	return ExitError{p.status}
}

// Signal signals the process, if it has not ended.
func (p *Process) Signal(sig syscall.Signal) {
	p.reaper.mu.Lock()
	defer p.reaper.mu.Unlock()
	if p.reaper.children[p.PID] == p {
		_ = syscall.Kill(p.PID, sig) // cannot fail for our own unreaped child
	}
}

// ExitError says how a process ended.
type ExitError struct{ syscall.WaitStatus }

func (e ExitError) Error() string {
	if e.Signaled() {
		return "killed by " + unix.SignalName(e.Signal())
	}
	return fmt.Sprintf("exited with status %d", e.ExitStatus())
}
