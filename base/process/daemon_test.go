package process

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/logs"
)

func scriptDaemon(script string) Daemon {
	spec := Spec{Path: "/bin/sh", Args: []string{"sh", "-c", script}}
	return Daemon{Spec: spec, Log: "daemon", Notifies: true}
}

func TestADaemonIsReadyWhenItSaysSoAndEndsWithItsContext(t *testing.T) {
	file := filepath.Join(t.TempDir(), "socket")
	daemon := scriptDaemon(`echo "$NOTIFY_SOCKET" >'` + file + `'; exec sleep 600`)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var reported atomic.Bool
	var pid int
	ended := make(chan error)
	go func() {
		ended <- daemon.Run(ctx, reaper, &logs.Store{}, func(_ context.Context, started int) error {
			if pid = started; !reported.Load() {
				return errors.New("it has not said that it is ready")
			}
			stop()
			return nil
		})
	}()
	var notices net.Conn
	graphtest.Eventually(t, time.Minute, func() (err error) {
		name, _ := os.ReadFile(file)
		if !strings.HasSuffix(string(name), "\n") {
			return errors.New("it has not started")
		}
		notices, err = new(net.Dialer).DialContext(ctx, "unixgram", strings.TrimSpace(string(name)))
		return err
	})
	defer notices.Close()
	reported.Store(true)
	if _, err := notices.Write([]byte("STATUS=fine\nREADY=1")); err != nil {
		t.Fatal(err)
	}
	if err := <-ended; err != nil {
		t.Error(err)
	}
	if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
		t.Errorf("the process %d is still there: %v", pid, err)
	}
}

func TestADaemonThatEndsBeforeItIsReadyIsQuoted(t *testing.T) {
	daemon := scriptDaemon("echo no socket; exit 3")
	err := daemon.Run(t.Context(), reaper, &logs.Store{}, func(context.Context, int) error {
		return errors.New("it is taken for ready")
	})
	if err == nil || !strings.HasPrefix(err.Error(), "the sh process exited with status 3: ") {
		t.Errorf("got %v", err)
	}
}

func TestACallerIsNoticedAndLeftForTheDaemon(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	if err := os.WriteFile(path, nil, 0o600); err != nil { // as an earlier run leaves it
		t.Fatal(err)
	}
	socket, err := Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	noticed := make(chan error)
	go func() { noticed <- AwaitCaller(t.Context(), socket) }()
	select {
	case err := <-noticed:
		t.Fatalf("nobody has called, and it returns %v", err)
	case <-time.After(50 * time.Millisecond):
	}
	conn, err := new(net.Dialer).DialContext(t.Context(), "unix", path)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := <-noticed; err != nil {
		t.Fatal(err)
	}
	accepted, _, err := syscall.Accept(int(socket.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	syscall.Close(accepted)
}

func TestTheWaitForACallerEndsWithItsContext(t *testing.T) {
	socket, err := Listen(filepath.Join(t.TempDir(), "s"))
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := AwaitCaller(ctx, socket); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
