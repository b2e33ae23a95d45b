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

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/process"
)

// These bits of e2fsck's exit status describe the filesystem. Any other says that e2fsck could not do its work.
const (
	corrected   = 1
	uncorrected = 4
)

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

// device returns that of a volume that waits for a repair.
func (c *Checker) device(name string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if device, ok := c.damaged[name]; ok {
		return device, nil
	}
	return "", fmt.Errorf(`no filesystem named %q waits for a repair; "keelson status" names any that does`, name)
}

func (c *Checker) noteDamage(name, device string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.damaged == nil {
		c.damaged = map[string]string{}
	}
	c.damaged[name] = device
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
	return reason.FilesystemNeedsRepair.Wrap(fmt.Errorf(`the filesystem is damaged, and a repair may lose files; `+
		`"keelson disks repair %s" shows the damage, and asks`, name))
}

// check makes the repairs that are safe, and returns an error if the filesystem must not be mounted.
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
		return checkFailure(status, report)
	}
	c.noteDamage(name, device)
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
	go stopAtLimit(ctx, stop, file, limit)
	report, err = c.repairAll(ctx, device, file)
	if err == nil {
		c.forget(name)
	}
	dropErr := undo.dropEarlier(name, file)
	return report, file, errors.Join(err, dropErr)
}

func (c *Checker) repairAll(ctx context.Context, device, undoFile string) (report string, err error) {
	report, status, err := c.run(ctx, "-f", "-y", "-z", undoFile, device)
	if err != nil {
		return report, err
	}
	if status&^corrected != 0 {
		return report, checkFailure(status, report)
	}
	return report, nil
}

// checkFailure returns an error with the end of e2fsck's report.
func checkFailure(status int, report string) error {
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
