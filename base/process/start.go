package process

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
)

// Spec describes a process.
type Spec struct {
	Path string
	// Args begins with the process's name, which also names its cgroup unless Cgroup does.
	Args   []string
	Cgroup string
	// Env is added to PATH.
	Env []string
	// Files are its descriptors, from standard input on.
	Files []*os.File
}

// Start starts a process in its own session and cgroup.
func (r *Reaper) Start(spec Spec) (*Process, error) {
	attr := &syscall.ProcAttr{
		Dir: "/",
		Env: append([]string{"PATH=" + layout.Bin}, spec.Env...),
		Sys: &syscall.SysProcAttr{Setsid: true},
	}
	for _, f := range spec.Files {
		attr.Files = append(attr.Files, f.Fd())
	}
	if r.cgroups != "" {
		dir := filepath.Join(r.cgroups, cmp.Or(spec.Cgroup, spec.Args[0]))
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
		cgroup, err := os.Open(dir)
		if err != nil {
			return nil, err
		}
		defer cgroup.Close()
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(cgroup.Fd())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(spec.Path, spec.Args, attr)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", spec.Path, err)
	}
	p := &Process{PID: pid, reaper: r, done: make(chan struct{})}
	r.children[pid] = p
	return p, nil
}

// StartLogged starts a process with no input, whose output goes to the named log. The spec's files follow those three.
func (r *Reaper) StartLogged(spec Spec, store *logs.Store, log string) (*Process, error) {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	output, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	go func() {
		defer output.Close()
		store.Ingest(log, output)
	}()
	spec.Files = append([]*os.File{null, input, input}, spec.Files...)
	return r.Start(spec)
}

// Stop sends SIGTERM, then SIGKILL after grace, and waits for the end.
func (p *Process) Stop(grace time.Duration) {
	p.Signal(syscall.SIGTERM)
	kill := time.AfterFunc(grace, func() { p.Signal(syscall.SIGKILL) })
	defer kill.Stop()
	<-p.done
}

// Run runs one of the node's programs to its end, with input on its standard
// input, and returns its standard output. An error quotes what it printed.
func (r *Reaper) Run(ctx context.Context, input []byte, name string, args ...string) ([]byte, error) {
	return r.RunAs(ctx, filepath.Join(layout.Bin, name), input, name, args...)
}

// RunAs is Run for a program whose name is not that of its file.
func (r *Reaper) RunAs(ctx context.Context, path string, input []byte, name string, args ...string) ([]byte, error) {
	files := make([]*os.File, 3)
	for i := range files {
		fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
		if err != nil {
			return nil, fmt.Errorf("run %s: %w", name, err)
		}
		files[i] = os.NewFile(uintptr(fd), name)
		defer files[i].Close()
	}
	if _, err := files[0].WriteAt(input, 0); err != nil {
		return nil, err
	}
	// There is no udev, so libdevmapper has to make its own device nodes.
	p, err := r.Start(
		Spec{Path: path, Args: append([]string{name}, args...), Env: []string{"DM_DISABLE_UDEV=1"}, Files: files},
	)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { p.Stop(2 * time.Second) })()
	exit := p.Wait()
	stdout, err1 := contents(files[1])
	stderr, err2 := contents(files[2])
	if exit == nil {
		return stdout, errors.Join(err1, err2)
	}
	if len(bytes.TrimSpace(stderr)) == 0 {
		stderr = stdout
	}
	return nil, errors.Join(
		fmt.Errorf("%s %w: %s", name, exit, strings.Join(strings.Fields(string(stderr)), " ")),
		ctx.Err(),
	)
}

func contents(f *os.File) ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(f, 0, 1<<20))
}
