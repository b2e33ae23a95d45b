package rig

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/localcluster/driver"
)

// kernelFault matches a panic, and the first line of any oops, which ends in its code and its count.
var kernelFault = regexp.MustCompile(`Kernel panic - not syncing|: [0-9a-f]{4} \[#\d+\]`)

// consoles are those of every run of a cluster's machines. A machine itself keeps only the last two, and none once
// it is deleted, so each file is held open from when it is first seen.
type consoles struct {
	dir  string
	stop func()

	mu       sync.Mutex
	runs     []consoleRun
	expected []string
}

// A consoleRun is a machine's console from one power-on.
type consoleRun struct {
	machine string
	file    *os.File
	info    os.FileInfo
}

func (r consoleRun) text() (string, error) {
	text, err := io.ReadAll(io.NewSectionReader(r.file, 0, math.MaxInt64))
	return driver.PlainText(string(text)), err
}

// watchConsoles follows the cluster in dir, which need not exist yet, until [consoles.finish].
func watchConsoles(dir string) *consoles {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	c := &consoles{dir: dir, stop: func() { cancel(); watching.Wait() }}
	watching.Go(func() {
		for retry.Sleep(ctx, 500*time.Millisecond) {
			c.collect()
		}
	})
	return c
}

func (c *consoles) collect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	machines, _ := os.ReadDir(c.dir) // there may be no cluster at the moment
	for _, m := range machines {
		for _, name := range []string{driver.ConsoleFile + ".old", driver.ConsoleFile} {
			file, err := os.Open(filepath.Join(c.dir, m.Name(), name))
			if err != nil {
				continue // it is no machine, or has not run that often
			}
			info, err := file.Stat()
			if err != nil || slices.ContainsFunc(c.runs, func(r consoleRun) bool { return os.SameFile(r.info, info) }) {
				file.Close()
				continue
			}
			c.runs = append(c.runs, consoleRun{m.Name(), file, info})
		}
	}
}

// finish fails the test for each kernel fault that it has not asked for. If the test has failed, for that or
// any other cause, it keeps every console in a new directory under failures.
func (c *consoles) finish(t testing.TB, failures string) {
	c.stop()
	c.collect()
	texts := make([]string, len(c.runs))
	for i, run := range c.runs {
		var err error
		if texts[i], err = run.text(); err != nil {
			t.Error(err)
		}
		run.file.Close()
		for _, line := range unexpectedFaults(texts[i], c.expected) {
			t.Errorf("the kernel of %s has failed: %s", run.machine, line)
		}
	}
	if !t.Failed() || len(c.runs) == 0 {
		return
	}
	dir, err := c.keep(filepath.Join(failures, t.Name()), texts)
	if err != nil {
		t.Errorf("keep the consoles: %v", err)
		return
	}
	t.Logf("The consoles are in %s, one for each machine and power-on.", dir)
}

func unexpectedFaults(console string, expected []string) (lines []string) {
	for line := range strings.Lines(console) {
		askedFor := slices.ContainsFunc(expected, func(text string) bool { return strings.Contains(line, text) })
		if !askedFor && kernelFault.MatchString(line) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

// keep makes a directory of its own, since a test may have several clusters, and may have failed before.
func (c *consoles) keep(parent string, texts []string) (string, error) {
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp(parent, time.Now().Format("20060102-150405-"))
	if err != nil {
		return "", err
	}
	counts := map[string]int{}
	for i, run := range c.runs {
		counts[run.machine]++
		name := fmt.Sprintf("%s.%d.log", run.machine, counts[run.machine])
		if err := os.WriteFile(filepath.Join(dir, name), []byte(texts[i]), 0o644); err != nil {
			return "", err
		}
	}
	return dir, nil
}

// ExpectPanic allows the kernel's panics and oopses whose line on the console has cause in it.
// Any other fails the test.
func (c Cluster) ExpectPanic(cause string) {
	c.consoles.mu.Lock()
	defer c.consoles.mu.Unlock()
	c.consoles.expected = append(c.consoles.expected, cause)
}
