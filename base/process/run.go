package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
)

const (
	// jobGrace is the time between SIGTERM and SIGKILL for a program whose context has ended.
	jobGrace = 2 * time.Second
	// maxOutput is how much of a program's output is read.
	maxOutput = 1 << 20
)

// Run runs one of the node's programs to its end, with input on its standard input, and returns its standard output.
// An error quotes what it printed.
func (r *Reaper) Run(ctx context.Context, input []byte, name string, args ...string) ([]byte, error) {
	return r.RunAs(ctx, filepath.Join(layout.Bin, name), input, name, args...)
}

// RunAs is like [Reaper.Run], for a program whose name is not that of its file.
func (r *Reaper) RunAs(ctx context.Context, path string, input []byte, name string, args ...string) ([]byte, error) {
	spec := Spec{
		Path: path,
		Args: append([]string{name}, args...),
		Env:  []string{"DM_DISABLE_UDEV=1"}, // libdevmapper makes its own device nodes, and does not wait for udev
	}
	job, err := r.startJob(ctx, spec, input)
	if err != nil {
		return nil, err
	}
	return job.wait(ctx)
}

// A job is a short-lived process, whose standard input, output and error are files in memory.
type job struct {
	name    string
	process *Process
	streams []*os.File
	release func() bool // keeps the end of the context from stopping the process
}

// startJob starts a process that is stopped when ctx ends. The spec's files follow the three standard ones.
func (r *Reaper) startJob(ctx context.Context, spec Spec, input []byte) (_ *job, err error) {
	j := &job{name: spec.Args[0]}
	defer func() {
		if err != nil {
			j.close()
		}
	}()
	for range 3 {
		fd, err := unix.MemfdCreate(j.name, unix.MFD_CLOEXEC)
		if err != nil {
			return nil, fmt.Errorf("run %s: %w", j.name, err)
		}
		j.streams = append(j.streams, os.NewFile(uintptr(fd), j.name))
	}
	if _, err := j.streams[unix.Stdin].WriteAt(input, 0); err != nil {
		return nil, err
	}
	spec.Files = slices.Concat(j.streams, spec.Files)
	j.process, err = r.Start(spec)
	if err != nil {
		return nil, err
	}
	j.release = context.AfterFunc(ctx, func() { j.process.Stop(jobGrace) })
	return j, nil
}

// wait returns the standard output once the process has ended.
func (j *job) wait(ctx context.Context) ([]byte, error) {
	defer j.close()
	defer j.release()
	exit := j.process.Wait()
	stdout, stdoutErr := contents(j.streams[unix.Stdout])
	stderr, stderrErr := contents(j.streams[unix.Stderr])
	if exit == nil {
		return stdout, errors.Join(stdoutErr, stderrErr)
	}
	if len(bytes.TrimSpace(stderr)) == 0 {
		stderr = stdout
	}
	oneLine := strings.Join(strings.Fields(string(stderr)), " ")
	return nil, errors.Join(fmt.Errorf("%s %w: %s", j.name, exit, oneLine), ctx.Err())
}

func (j *job) close() {
	for _, f := range j.streams {
		f.Close()
	}
}

func contents(f *os.File) ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(f, 0, maxOutput))
}
