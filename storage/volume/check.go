package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/process"
)

// The bits of e2fsck's exit status that are no failure to run.
const corrected, uncorrected = 1, 4

// maxReport bounds what is kept of e2fsck's output.
const maxReport = 64 << 10

// A Checker checks a machine's filesystems before they are mounted.
//
// Unasked, it replays the journal, which is all that a power cut calls for, and makes the repairs that e2fsck
// knows to be safe. Any other may cost files, so such a filesystem stays unmounted until [Checker.Repair].
type Checker struct {
	Reaper *process.Reaper
	// Program is the path of e2fsck.
	Program string

	// working keeps two callers from one device.
	working sync.Mutex
	// damaged has the device of each volume that waits for a repair, by name.
	mu      sync.Mutex
	damaged map[string]string
}

func (c *Checker) device(name string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if device, ok := c.damaged[name]; ok {
		return device, nil
	}
	return "", fmt.Errorf(`no filesystem named %q waits for a repair; "keelson status" names any that does`, name)
}

func (c *Checker) forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.damaged, name)
}

// Refusal returns why a volume must not be mounted, or nil.
func (c *Checker) Refusal(name string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, damaged := c.damaged[name]; !damaged {
		return nil
	}
	return fmt.Errorf(`the filesystem is damaged, and a repair may lose files; `+
		`"keelson disks repair %s" shows the damage, and asks`, name)
}

func (c *Checker) check(ctx context.Context, name, device string) error {
	report, status, err := c.run(ctx, "-p", device)
	if err != nil {
		return err
	}
	if status == 0 {
		graph.Log(ctx).Info(report)
		return nil
	}
	graph.Log(ctx).Warn(report)
	if status == corrected {
		return nil
	}
	if status&uncorrected == 0 {
		return failure(status, report)
	}
	c.mu.Lock()
	if c.damaged == nil {
		c.damaged = map[string]string{}
	}
	c.damaged[name] = device
	c.mu.Unlock()
	return c.Refusal(name)
}

// Examine returns what is wrong with a volume that waits for a repair, and changes nothing.
func (c *Checker) Examine(ctx context.Context, name string) (string, error) {
	c.working.Lock()
	defer c.working.Unlock()
	device, err := c.device(name)
	if err != nil {
		return "", err
	}
	// With every question answered no, e2fsck may give up half way. What it has found by then is the answer.
	report, _, err := c.run(ctx, "-f", "-n", device)
	return report, err
}

// Repair agrees to all that e2fsck proposes, and returns what that was. Each block is first copied to a new file, in
// e2undo's format, which replaces the volume's earlier one. What is cut loose goes to lost+found.
func (c *Checker) Repair(ctx context.Context, name string, undo Undo) (report, file string, err error) {
	c.working.Lock()
	defer c.working.Unlock()
	device, err := c.device(name)
	if err != nil {
		return "", "", err
	}
	limit, err := undo.limit()
	if err != nil {
		return "", "", err
	}
	file = filepath.Join(undo.Dir, name+time.Now().UTC().Format(undoTime)+undoSuffix)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go stopAt(ctx, stop, file, limit)
	report, status, err := c.run(ctx, "-f", "-y", "-z", file, device)
	if err == nil && status&^corrected != 0 {
		err = failure(status, report)
	}
	if err == nil {
		c.forget(name)
	}
	dropErr := undo.dropEarlier(name, file)
	return report, file, errors.Join(err, dropErr)
}

func failure(status int, report string) error {
	end := report[max(len(report)-1000, 0):]
	return fmt.Errorf("e2fsck exited with status %d: %s", status, strings.Join(strings.Fields(end), " "))
}

// run returns all that e2fsck printed, whatever its exit status.
func (c *Checker) run(ctx context.Context, args ...string) (report string, status int, err error) {
	fd, err := unix.MemfdCreate("e2fsck", unix.MFD_CLOEXEC)
	if err != nil {
		return "", 0, fmt.Errorf("run e2fsck: %w", err)
	}
	output := os.NewFile(uintptr(fd), "e2fsck")
	defer output.Close()
	null, err := os.Open(os.DevNull)
	if err != nil {
		return "", 0, err
	}
	defer null.Close()
	p, err := c.Reaper.Start(process.Spec{
		Path:  c.Program,
		Args:  append([]string{"e2fsck"}, args...),
		Files: []*os.File{null, output, output},
	})
	if err != nil {
		return "", 0, err
	}
	defer context.AfterFunc(ctx, func() { p.Stop(2 * time.Second) })()
	err = p.Wait()
	if ctx.Err() != nil {
		return "", 0, context.Cause(ctx)
	}
	if exit, ok := errors.AsType[process.ExitError](err); ok && exit.Exited() {
		status = exit.ExitStatus()
	} else if err != nil {
		return "", 0, fmt.Errorf("e2fsck %w", err)
	}
	report, err = excerpt(output)
	return report, status, err
}

// excerpt leaves out the middle of a long report.
func excerpt(f *os.File) (string, error) {
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	var text io.Reader = io.NewSectionReader(f, 0, info.Size())
	if over := info.Size() - maxReport; over > 0 {
		text = io.MultiReader(
			io.NewSectionReader(f, 0, maxReport/2),
			strings.NewReader(fmt.Sprintf("\n[%d bytes are left out]\n", over)),
			io.NewSectionReader(f, info.Size()-maxReport/2, maxReport/2))
	}
	data, err := io.ReadAll(text)
	return string(data), err
}
