package watchdog

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// A chip counts down as a watchdog does.
type chip struct {
	device
	machine *machine
	timeout time.Duration
	// fixed says that it takes no other timeout, and busy that another program has it open.
	fixed, busy bool
	count       *time.Timer
}

func (c *chip) Feed() { c.count.Reset(c.timeout) }

func (c *chip) Stop() error {
	if !c.noWayOut {
		c.count.Stop()
		c.machine.with(func() { c.active = false })
	}
	return nil
}

func (c *chip) setTimeout(timeout time.Duration) time.Duration {
	if !c.fixed {
		c.timeout = timeout
		c.Feed()
	}
	return c.timeout
}

func (c *chip) start() {
	c.active = true
	if c.count == nil {
		c.count = time.AfterFunc(c.timeout, func() { c.machine.with(func() { c.machine.wasReset = true }) })
	}
	c.Feed()
}

type machine struct {
	*Keeper
	// stuck stands in for a lock that PID 1 never gets.
	stuck chan struct{}

	mu       sync.Mutex
	chips    []*chip
	wasReset bool
}

func (m *machine) with(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
}

// plug adds a watchdog, which sorts before those that are there.
func (m *machine) plug(identity string) *chip {
	c := &chip{device: device{name: identity, identity: identity}, machine: m, timeout: 30 * time.Second}
	m.with(func() { m.chips = slices.Insert(m.chips, 0, c) })
	return c
}

func (m *machine) loadSoftware() error {
	m.plug("Software Watchdog")
	return nil
}

func (m *machine) list() (all []device) {
	m.with(func() {
		for _, c := range m.chips {
			all = append(all, c.device)
		}
	})
	return all
}

func (m *machine) open(d device) (timer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := m.chips[slices.IndexFunc(m.chips, func(c *chip) bool { return c.name == d.name })]
	if c.busy {
		return nil, errors.New("it is busy")
	}
	c.start()
	return c, nil
}

// after lets time pass, and checks whether the machine has been reset and which watchdogs run.
func (m *machine) after(t *testing.T, d time.Duration, wasReset bool, running ...string) {
	t.Helper()
	time.Sleep(d)
	synctest.Wait()
	var active []string
	for _, d := range m.list() {
		if d.active {
			active = append(active, d.name)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.wasReset != wasReset || !slices.Equal(active, running) {
		t.Fatalf("after %s the machine was reset: %t, and %q run", d, m.wasReset, active)
	}
}

func (m *machine) hang() {
	synctest.Wait()
	m.with(func() { m.stuck = make(chan struct{}) })
}

func onMachine(t *testing.T, test func(*testing.T, *machine)) {
	synctest.Test(t, func(t *testing.T) {
		m := &machine{}
		m.Keeper = &Keeper{devices: m.list, start: m.open}
		go m.Run(t.Context(), func() {
			var stuck chan struct{}
			m.with(func() { stuck = m.stuck })
			if stuck != nil {
				<-t.Context().Done()
			}
		})
		test(t, m)
	})
}

func off() config.Watchdog { return config.Watchdog{Enabled: new(false)} }

func TestOnlyAHungInitResetsTheMachine(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.plug("tco")
		m.after(t, time.Hour, false) // as in namespaces, where nothing configures it
		m.configure(config.Watchdog{}, m.loadSoftware)
		m.after(t, time.Hour, false, "tco")
		m.hang()
		m.after(t, Timeout/2, false, "tco")
		m.after(t, Timeout/2, true, "tco")
	})
}

func TestHardwareThatKeepsAShortTimeoutIsFedInTime(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		c := m.plug("tco")
		c.fixed, c.timeout = true, 2*time.Second
		m.configure(config.Watchdog{}, m.loadSoftware)
		m.after(t, time.Hour, false, "tco")
	})
}

func TestTheTimeoutFollowsTheSettingsAsFarAsTheHardwareCan(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.plug("tco").most = 5 * time.Minute
		m.configure(config.Watchdog{}, m.loadSoftware)
		m.after(t, time.Minute, false, "tco")
		m.configure(config.Watchdog{Timeout: config.Duration(10 * time.Minute)}, m.loadSoftware)
		m.hang()
		m.after(t, 4*time.Minute, false, "tco")
		m.after(t, time.Minute, true, "tco")
	})
}

func TestSoftwareStandsInOnlyUntilHardwareAppears(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.configure(config.Watchdog{}, m.loadSoftware)
		m.after(t, hardwareWait/2, false)
		m.after(t, time.Hour, false, "Software Watchdog")
		m.plug("tco")
		m.after(t, time.Hour, false, "tco")
	})
}

func TestTheWatchdogOfTheInitramfsIsTakenOver(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.plug("early").start()
		m.plug("late")
		m.BeginTrial()
		m.configure(config.Watchdog{}, m.loadSoftware)
		m.EndTrial()
		m.after(t, time.Hour, false, "early")
	})
}

func TestATrialHasAWatchdogThatIsOtherwiseOff(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.plug("tco")
		m.configure(off(), m.loadSoftware)
		m.BeginTrial()
		for range 20 {
			m.Judging()
			m.after(t, time.Minute, false, "tco")
		}
		m.EndTrial()
		m.after(t, time.Hour, false)
	})
}

func TestATrialThatIsNotJudgedEndsInAReset(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.plug("tco")
		m.configure(config.Watchdog{}, m.loadSoftware)
		for range 3 {
			m.BeginTrial() // as a judge does that keeps failing at its start
			m.after(t, time.Minute, false, "tco")
		}
		m.after(t, time.Minute, true, "tco")
	})
}

func TestALongShutdownIsNotCutShortEvenOnTrial(t *testing.T) {
	for _, reboot := range []bool{false, true} {
		onMachine(t, func(t *testing.T, m *machine) {
			m.plug("tco")
			m.configure(config.Watchdog{Timeout: config.Duration(30 * time.Second)}, m.loadSoftware)
			m.BeginTrial()
			m.BeginShutdown()
			m.after(t, 8*time.Minute, false, "tco")
			if err := m.Finish(reboot); err != nil {
				t.Fatal(err)
			}
			if !reboot {
				m.after(t, time.Hour, false)
				return
			}
			m.after(t, 10*time.Minute-time.Second, false, "tco")
			m.after(t, time.Second, true, "tco")
		})
	}
}

func TestOneThatCannotBeTurnedOffIsStillFed(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.plug("tco").noWayOut = true
		m.configure(config.Watchdog{}, m.loadSoftware)
		m.after(t, time.Minute, false, "tco")
		m.configure(off(), m.loadSoftware)
		m.after(t, time.Hour, false, "tco")
		if got := m.current().trouble; !strings.Contains(got, "nowayout") {
			t.Errorf("the trouble is %q", got)
		}
	})
}

func TestTheServiceWarnsOfABusyDeviceAndLeavesItWhenTold(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		c := m.plug("tco")
		c.busy = true
		settings, orders := graph.NewValue[config.Watchdog]("settings"), make(chan func(context.Context))
		obey := func(ctx context.Context) error {
			for order := range orders {
				order(ctx)
			}
			return nil
		}
		provider := graph.Service{Name: "settings", Provides: graph.Keys(settings), Run: obey}
		defer close(orders)
		g := graphtest.Run(t, provider, graph.Service{
			Name:    Name,
			Watches: graph.Keys(settings),
			Run:     func(ctx context.Context) error { return m.follow(ctx, settings, m.loadSoftware) },
		})
		wantDetail := func(want string) {
			t.Helper()
			all, _ := g.Statuses()
			if s, _ := graph.Find(all, Name); s.State != graph.Running || s.Detail != want {
				t.Errorf("the service is %+v", s)
			}
		}
		orders <- func(ctx context.Context) { settings.Provide(ctx, config.Watchdog{}) }
		m.after(t, time.Minute, false)
		wantDetail("it is busy")
		m.with(func() { c.busy = false })
		m.after(t, time.Minute, false, "tco")
		wantDetail("")
		orders <- func(ctx context.Context) { settings.Provide(ctx, off()) }
		m.after(t, time.Minute, false)
		orders <- func(ctx context.Context) { settings.Withdraw(ctx, errors.New("restarting")) }
		m.after(t, time.Hour, false)
	})
}

func TestHardwareComesFirstAndAMereAlarmIsLeftOut(t *testing.T) {
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"watchdog0/identity": "iamt_wdt", "watchdog0/options": "0x8480",
		"watchdog1/identity": "Software Watchdog", "watchdog1/options": "0x8180", "watchdog1/state": "active",
		"watchdog2/identity": "iTCO_wdt", "watchdog2/options": "0x8180", "watchdog2/state": "inactive",
		"watchdog2/nowayout": "1", "watchdog2/min_timeout": "3", "watchdog2/max_timeout": "613",
	} {
		files[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	class := t.TempDir()
	if err := os.CopyFS(class, files); err != nil {
		t.Fatal(err)
	}
	want := []device{
		{name: "watchdog2", identity: "iTCO_wdt", noWayOut: true, least: 3 * time.Second, most: 613 * time.Second},
		{name: "watchdog1", identity: "Software Watchdog", active: true},
	}
	if got := devicesIn(class); !slices.Equal(got, want) {
		t.Errorf("they are %#v", got)
	}
}
