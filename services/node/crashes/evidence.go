package crashes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kernel/watchdog"
	"github.com/keelson-os/keelson/storage/mounts"
)

// Evidence is what the firmware and the watchdog hold as this boot begins. It is read once, at its first use, so that
// all callers get the same answer even after the firmware's memory has been freed.
type Evidence struct {
	bootID string
	// dir is where mount puts pstore.
	dir   string
	mount func() error
	fired func() bool

	once    sync.Once
	crashes []Crash
	err     error
}

// NewEvidence returns this machine's evidence. Do not use it before the devices have their drivers.
func NewEvidence(bootID string) *Evidence {
	pstore := mounts.Mount{Type: "pstore", Path: layout.PanicRecords}
	return &Evidence{bootID: bootID, dir: pstore.Path, mount: pstore.Apply, fired: watchdog.Fired}
}

// Crashes returns the crashes, the oldest first. With an error it still returns those that it could read.
func (e *Evidence) Crashes() ([]Crash, error) {
	e.once.Do(e.read)
	return e.crashes, e.err
}

func (e *Evidence) read() {
	e.crashes, e.err = e.readFirmware()
	started := time.Now().Add(-graph.Uptime()).UTC().Truncate(time.Second)
	if e.fired() && !endsInPanic(e.crashes, started) {
		reset := Crash{Kind: Watchdog, Time: started, Sources: []string{"watchdog-" + e.bootID}}
		e.crashes = append(e.crashes, reset)
	}
}

func (e *Evidence) readFirmware() ([]Crash, error) {
	if err := e.mount(); err != nil {
		return nil, err
	}
	records, err := readRecords(e.dir)
	return assemble(records), err
}

// slowestRestart allows for the watchdog's timeout, and for a server's self-test.
const slowestRestart = 15 * time.Minute

// endsInPanic reports whether the last boot ended in a panic. A watchdog that fired after that has only restarted a
// dead kernel.
func endsInPanic(crashes []Crash, started time.Time) bool {
	if len(crashes) == 0 {
		return false
	}
	last := crashes[len(crashes)-1]
	return last.Kind == Panic && started.Sub(last.Time) < slowestRestart
}

// free deletes a crash's records from the firmware.
func (e *Evidence) free(c Crash) error {
	for _, name := range c.Sources {
		if err := os.Remove(filepath.Join(e.dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("free the firmware's memory: %w", err)
		}
	}
	return nil
}
