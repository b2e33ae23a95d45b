package filetree

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sort"

	"golang.org/x/sys/unix"
)

const (
	// listingBudget is the memory for the names of all directories that a walk is in.
	listingBudget = 4 << 20
	// runSize is the memory for the names that are sorted at a time.
	runSize = 2 << 20
	// runBuffer is the memory for reading names back. A listing no larger than that is never written out.
	runBuffer = 1 << 10
	// nameOverhead is what a name takes in memory, beyond its bytes.
	nameOverhead = 32
)

// A listing gives a directory's names in order, from memory or from a file.
type listing struct {
	names []string
	held  int
	file  *os.File
	run   run
	last  string
}

// listSorted reads a directory. It keeps the names in memory if they fit the budget.
func listSorted(ctx context.Context, dir int, scratch string, budget int) (*listing, error) {
	fd, err := openToRead(dir, ".", unix.O_DIRECTORY)
	if errors.Is(err, unix.ENOENT) { // It has been removed.
		return &listing{}, nil
	}
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	s := sorter{scratch: scratch}
	defer s.close()
	buffer := make([]byte, 8<<10)
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		n, err := unix.ReadDirent(fd, buffer)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.ENOENT), err == nil && n == 0:
			return s.finish(budget)
		case err != nil:
			return nil, err
		}
		_, _, names := unix.ParseDirent(buffer[:n], -1, nil)
		if err := s.add(names); err != nil {
			return nil, err
		}
	}
}

// next returns "" after the last name. A name that was removed and made again may have been read twice, but is returned
// once.
func (l *listing) next() (string, error) {
	for {
		var name string
		if l.file != nil {
			if err := l.run.advance(); err != nil {
				return "", err
			}
			name = l.run.name
		} else if len(l.names) > 0 {
			name, l.names = l.names[0], l.names[1:]
		}
		if name == "" || name != l.last {
			l.last = name
			return name, nil
		}
	}
}

func (l *listing) close() {
	if l.file != nil {
		l.file.Close()
	}
}

// A sorter writes sorted runs of names to a file, and merges them. In a file, a NUL ends each name.
type sorter struct {
	scratch string
	names   []string
	held    int
	file    *os.File
	size    int64
	runs    []run
}

func (s *sorter) add(names []string) error {
	s.names = append(s.names, names...)
	for _, name := range names {
		s.held += len(name) + nameOverhead
	}
	if s.held < runSize {
		return nil
	}
	return s.failure(s.spill())
}

func (s *sorter) spill() (err error) {
	if s.file == nil {
		if s.file, err = unnamedFile(s.scratch); err != nil {
			return err
		}
	}
	slices.Sort(s.names)
	out, start := bufio.NewWriter(s.file), s.size
	for _, name := range s.names {
		writeName(out, name)
		s.size += int64(len(name)) + 1
	}
	s.runs = append(s.runs, newRun(s.file, start, s.size-start))
	s.names, s.held = s.names[:0], 0
	return out.Flush()
}

func (s *sorter) finish(budget int) (*listing, error) {
	if s.file == nil && s.held <= max(budget, runBuffer) {
		slices.Sort(s.names)
		return &listing{names: s.names, held: s.held}, nil
	}
	if err := s.spill(); err != nil {
		return nil, s.failure(err)
	}
	// One run takes less memory than many, for as long as the walk is below this directory.
	merged, err := unnamedFile(s.scratch)
	if err != nil {
		return nil, s.failure(err)
	}
	if err := merge(s.runs, bufio.NewWriter(merged)); err != nil {
		merged.Close()
		return nil, s.failure(err)
	}
	return &listing{file: merged, run: newRun(merged, 0, math.MaxInt64)}, nil
}

// failure does not wrap a missing scratch directory's error, which must not pass for a file that has vanished.
func (s *sorter) failure(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrNotExist):
		return fmt.Errorf("sort its names: there is no directory %s", s.scratch)
	}
	return fmt.Errorf("sort its names: %w", err)
}

func (s *sorter) close() {
	if s.file != nil {
		s.file.Close()
	}
}

// writeName leaves errors to Flush.
func writeName(out *bufio.Writer, name string) {
	_, _ = out.WriteString(name)
	_ = out.WriteByte(0)
}

// A run is sorted names in a file.
type run struct {
	in *bufio.Reader
	// name is the one that advance has read, or "" after the last.
	name string
}

func newRun(file *os.File, offset, size int64) run {
	return run{in: bufio.NewReaderSize(io.NewSectionReader(file, offset, size), runBuffer)}
}

func (r *run) advance() error {
	name, err := r.in.ReadSlice(0)
	if errors.Is(err, io.EOF) && len(name) == 0 {
		r.name = ""
		return nil
	}
	if err != nil {
		return err
	}
	r.name = string(name[:len(name)-1])
	return nil
}

func merge(runs []run, out *bufio.Writer) error {
	var open []*run // sorted by their names
	take := func(r *run) error {
		if err := r.advance(); err != nil || r.name == "" {
			return err
		}
		at := sort.Search(len(open), func(i int) bool { return open[i].name >= r.name })
		open = slices.Insert(open, at, r)
		return nil
	}
	for i := range runs {
		if err := take(&runs[i]); err != nil {
			return err
		}
	}
	for len(open) > 0 {
		first := open[0]
		open = slices.Delete(open, 0, 1)
		writeName(out, first.name)
		if err := take(first); err != nil {
			return err
		}
	}
	return out.Flush()
}
