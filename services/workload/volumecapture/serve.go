package volumecapture

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/services/cluster/capturelink"
)

// sayWaitingEvery is how often a controller hears that its capture waits for another.
const sayWaitingEvery = 5 * time.Second

var errNotRunning = errors.New(`its service "volume-capture" is not running; see "keelson services"`)

// Serve is a [capturelink.Handler]. It may leave a read of the connection pending, until that is closed.
func (c *Capturer) Serve(ctx context.Context, conn io.ReadWriter) error {
	request, err := capturelink.ReadRequest(conn)
	if err != nil {
		return err
	}
	child, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer child.Close()
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	go func() {
		// The child reads this once it runs. If it dies instead, the job says why.
		_ = capturelink.WriteRequest(child, request)
	}()
	j := &job{ctx: ctx, request: request, socket: theirs, done: make(chan struct{})}
	go func() {
		// Only acknowledgements come, and none before the child has read the request.
		_, _ = io.Copy(heedless{child}, conn)
		abandon(capturelink.ErrHungUp)
	}()
	if err := c.submit(ctx, j, conn); err != nil {
		theirs.Close()
		return err
	}
	if err := capturelink.Relay(noting{conn, j}, child); err != nil {
		abandon(err)
	}
	<-j.done
	return j.err
}

// submit returns once the service has taken a job.
func (c *Capturer) submit(ctx context.Context, j *job, controller io.Writer) error {
	wait := time.NewTimer(sayWaitingEvery / 10)
	defer wait.Stop()
	for c.running.Load() {
		select {
		case c.jobs <- j:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-wait.C:
			if err := capturelink.SendWaiting(controller); err != nil {
				return err
			}
			wait.Reset(sayWaitingEvery)
		}
	}
	return errNotRunning
}

// socketPair returns PID 1's end of a new socket, and the file to give to the child.
func socketPair() (net.Conn, *os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "frames"), os.NewFile(uintptr(pair[1]), "frames")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn, theirs, nil
}

// A heedless writer drops what cannot be written, so that the death of the child is not taken for the controller's.
type heedless struct{ io.Writer }

func (h heedless) Write(p []byte) (int, error) {
	_, _ = h.Writer.Write(p)
	return len(p), nil
}

// A noting writer tells a job of each frame.
type noting struct {
	io.Writer
	job *job
}

func (n noting) Write(p []byte) (int, error) {
	n.job.lastFrame.Store(new(time.Now()))
	return n.Writer.Write(p)
}
