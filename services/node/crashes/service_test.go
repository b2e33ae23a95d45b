package crashes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/storage/volume"
)

// A machine is what outlasts a boot.
type machine struct {
	firmware, dir string
	boots         int
	// These say how the next boot goes.
	fired, stateIsLocked bool
	unmountable          error
}

func newMachine(t *testing.T) *machine {
	return &machine{firmware: t.TempDir(), dir: filepath.Join(t.TempDir(), "crashes")}
}

type boot struct {
	graph    *graph.Graph
	logs     *logs.Store
	evidence *Evidence
	end      func()
}

// boot returns once the service has done what it can. Call it in a bubble of synctest.
func (m *machine) boot(t *testing.T) boot {
	t.Helper()
	m.boots++
	now := *m
	b := boot{logs: &logs.Store{}, evidence: &Evidence{
		bootID: fmt.Sprint(m.boots),
		dir:    m.firmware,
		mount:  func() error { return now.unmountable },
		fired:  func() bool { return now.fired },
	}}
	devices, drivers := graphtest.Given("devices", true)
	state, disk := graphtest.Given("state", volume.Mounted{})
	if m.stateIsLocked {
		disk.Run = func(context.Context) error { return nil }
	}
	var err error
	recorder := Recorder{Evidence: b.evidence, Dir: m.dir, Devices: devices, State: state}
	if b.graph, err = graph.New(b.logs.Logger, drivers, disk, recorder.Service()); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { b.graph.Run(ctx) })
	b.end = func() { stop(); running.Wait() }
	t.Cleanup(b.end)
	synctest.Wait()
	return b
}

func (b boot) status() graph.Status {
	synctest.Wait()
	all, _ := b.graph.Statuses()
	s, _ := graph.Find(all, Name)
	return s
}

func (b boot) log() (text string) {
	entries, _ := b.logs.Read(Name, 0)
	for _, e := range entries {
		text += e.Message + "\n"
	}
	return text
}

// tellsOnce checks the warning and the log for the one panic that [machine.panics] has left.
func (b boot) tellsOnce(t *testing.T) {
	t.Helper()
	const want = `the kernel panicked at 2000-01-01T00:00:00Z: sysrq triggered crash; see "keelson logs crashes"`
	if got := b.status().Detail; got != want {
		t.Errorf("the warning is %q", got)
	}
	if strings.Count(b.log(), lines("before", sysrq, "after")) != 1 {
		t.Errorf("the log is:\n%s", b.log())
	}
}

func (m *machine) panics(t *testing.T) {
	dump(t, m.firmware, "Panic", 1, time.Now(), "before", sysrq, "after")
}

func holds(t *testing.T, dir string, want int) {
	t.Helper()
	if files, _ := os.ReadDir(dir); len(files) != want {
		t.Errorf("%s holds %v, and should hold %d files", dir, files, want)
	}
}

func TestAPanicOutlastsRebootsAndIsWarnedOfForAWeek(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.panics(t)
		first := m.boot(t)
		first.tellsOnce(t)
		holds(t, m.firmware, 0)
		if found, err := first.evidence.Crashes(); err != nil || len(found) != 1 {
			t.Errorf("a trial's verdict would now find %v, %v", found, err)
		}
		first.end()

		second := m.boot(t)
		time.Sleep(warnFor - lookEvery)
		second.tellsOnce(t)
		time.Sleep(2 * lookEvery)
		if s := second.status(); s.Detail != "" || s.State != graph.Running {
			t.Errorf("after a week: %+v", s)
		}
	})
}

func TestAMachineThatNeverCrashedSaysAndWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		b := m.boot(t)
		if s := b.status(); s.State != graph.Running || s.Detail != "" || b.log() != "" {
			t.Errorf("it is %+v, and has logged %q", s, b.log())
		}
		holds(t, filepath.Dir(m.dir), 0)
	})
}

func TestTheFirmwareKeepsAPanicUntilItIsSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.panics(t)
		m.stateIsLocked = true
		locked := m.boot(t)
		locked.tellsOnce(t)
		locked.end()
		holds(t, m.firmware, 3)

		m.stateIsLocked = false
		if err := os.WriteFile(m.dir, nil, 0o600); err != nil { // so that nothing can be saved
			t.Fatal(err)
		}
		b := m.boot(t)
		b.tellsOnce(t)
		holds(t, m.firmware, 3)
		if s := b.status(); s.State != graph.Running || !strings.Contains(b.log(), "cannot save") {
			t.Errorf("it is %+v, and has logged:\n%s", s, b.log())
		}

		if err := os.Remove(m.dir); err != nil {
			t.Fatal(err)
		}
		time.Sleep(lookEvery)
		b.tellsOnce(t)
		holds(t, m.firmware, 0)
		holds(t, m.dir, 1)
	})
}

func TestRecordsThatAPowerCutLeftMakeNoSecondCrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.panics(t)
		m.boot(t).end()
		dump(t, m.firmware, "Panic", 1, time.Now(), "after")
		m.boot(t).tellsOnce(t)
		holds(t, m.firmware, 0)
		holds(t, m.dir, 1)
	})
}

func TestOnlyTheLastCrashesAreKeptWhateverTheClockSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		for i := range maxKept + 2 {
			at := time.Now().Add(-time.Duration(i) * time.Hour)
			dump(t, m.firmware, "Panic", 1, at, fmt.Sprint("Kernel panic - not syncing: ", i))
			m.boot(t).end()
		}
		saved, err := archive(m.dir).load()
		var got []string
		for _, c := range saved {
			got = append(got, c.Message)
		}
		if err != nil || !slices.Equal(got, []string{"2", "3", "4", "5", "6"}) {
			t.Errorf("kept are %q: %v", got, err)
		}
		if got := m.boot(t).status().Detail; !strings.Contains(got, ": 6 (the last of 5 on record)") {
			t.Errorf("the warning is %q", got)
		}
	})
}

func TestAFileThatCannotBeReadIsLeftAndHidesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.dir = t.TempDir()
		const newer = `{"format": "keelson-crash", "version": 2}`
		writeRecord(t, m.dir, fileName(1), noon, newer)
		m.panics(t)
		m.boot(t).end()
		m.boot(t).tellsOnce(t)
		if got, _ := os.ReadFile(archive(m.dir).path(1)); string(got) != newer {
			t.Errorf("the file now holds %s", got)
		}
	})
}

func TestAWatchdogsResetIsKeptOnceEvenWithoutPstore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.fired, m.unmountable = true, errors.New("no such filesystem")
		b := m.boot(t)
		if err := b.graph.Restart(Name); err != nil {
			t.Fatal(err)
		}
		if s := b.status(); s.State != graph.Running || !strings.Contains(s.Detail, "its watchdog reset it") {
			t.Errorf("it is %+v", s)
		}
		b.end()
		holds(t, m.dir, 1)
		m.fired = false
		if log := m.boot(t).log(); !strings.Contains(log, "its watchdog reset it") {
			t.Errorf("the next boot logs %q", log)
		}
	})
}

func TestAWatchdogThatRestartsAPanickedKernelIsNoSecondCrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(t)
		m.panics(t)
		m.fired = true
		m.boot(t).tellsOnce(t)
	})
}

func TestACrashUnderAWrongClockIsWarnedOfByUptime(t *testing.T) {
	found := []Crash{{Kind: Panic, Time: time.Unix(90, 0), Sources: []string{"a"}}}
	if warning(found, found, noon, time.Hour) == "" {
		t.Error("the boot that found it does not warn")
	}
	if got := warning(found, found, noon, warnFor); got != "" {
		t.Errorf("a week later it still says %q", got)
	}
}
