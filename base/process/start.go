package process

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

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
