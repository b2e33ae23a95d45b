package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/logs"
)

// daemonGrace is the time between SIGTERM and SIGKILL for a daemon.
const daemonGrace = 4 * time.Second

// A Daemon is a long-lived program that is not ours, and stays in the foreground.
type Daemon struct {
	Spec
	// Log names the log of its output.
	Log string
	// Notifies says that it reports when it is ready, as sd_notify(3) describes.
	Notifies bool
}

// Run runs the daemon until it ends, which is an error, or ctx does. Once it is ready, Run calls then with its process
// ID, in a context that ends with the daemon. An error of that call stops the daemon.
func (d Daemon) Run(
	ctx context.Context, reaper *Reaper, store *logs.Store, then func(ctx context.Context, pid int) error,
) error {
	// A socket with no name gets one from the kernel.
	notices, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Net: "unixgram"})
	if err != nil {
		return err
	}
	defer notices.Close()
	if d.Notifies {
		d.Env = append(slices.Clone(d.Env), "NOTIFY_SOCKET="+notices.LocalAddr().String())
	}
	p, err := reaper.StartLogged(d.Spec, store, d.Log)
	if err != nil {
		return err
	}
	defer p.Stop(daemonGrace)
	alive, end := context.WithCancel(ctx)
	defer end()
	go func() {
		<-p.Done()
		end()
	}()
	if d.Notifies {
		err = awaitReady(alive, notices)
	}
	notices.Close() // or else a daemon that goes on reporting would block
	if err == nil {
		err = then(alive, p.PID)
	}
	if err != nil && alive.Err() == nil {
		return err
	}
	<-alive.Done()
	if ctx.Err() != nil {
		return nil
	}
	return explainEnd(ctx, p, d.Args[0], d.Log, store)
}

func awaitReady(ctx context.Context, notices *net.UnixConn) error {
	defer context.AfterFunc(ctx, func() { notices.Close() })()
	for notice := make([]byte, 4096); ; {
		n, err := notices.Read(notice)
		if err != nil {
			return err
		}
		if slices.Contains(strings.Split(string(notice[:n]), "\n"), "READY=1") {
			return nil
		}
	}
}

// Listen returns a listening Unix socket, as a file that can be handed to a daemon. A name that begins with "@" is
// abstract. Any other is a path, at which a socket that is left over is replaced.
func Listen(name string) (*os.File, error) {
	if !strings.HasPrefix(name, "@") {
		if err := os.Remove(name); err != nil && !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	listener.SetUnlinkOnClose(false)
	return listener.File()
}

// AwaitCaller waits until somebody connects to a socket from [Listen]. It leaves the connection for a daemon to accept.
func AwaitCaller(ctx context.Context, listener *os.File) error {
	raw, err := listener.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = listener.SetReadDeadline(time.Now()) })() // it may have been closed
	err = raw.Read(func(fd uintptr) bool {
		for {
			waiting, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return waiting > 0
			}
		}
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("wait for a caller: %w", err)
	}
	return nil
}
