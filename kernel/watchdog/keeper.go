package watchdog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/reconcile"
)

// hardwareWait is how long the driver of a hardware watchdog may take to appear. Most sit behind a chipset's driver.
// The software watchdog is not loaded sooner, or it would take the name /dev/watchdog from the hardware.
const hardwareWait = 20 * time.Second

// rebootTimeout allows for a server's firmware, through which a watchdog outside the chipset may go on counting.
const rebootTimeout = 10 * time.Minute

// A timer is a running watchdog.
type timer interface {
	Feed()
	Stop() error
	setTimeout(time.Duration) time.Duration
}

// A Keeper feeds the machine's watchdog for as long as PID 1 lives. It is no service, since it must outlast them all at
// a shutdown. It touches no device until it is configured, or a trial begins.
type Keeper struct {
	devices func() []device
	start   func(device) (timer, error)
	// orders announces a change of what is wanted, and reports one of the state.
	orders, reports notify.Notifier

	mu     sync.Mutex
	wanted wanted
	state  state

	// feeding guards the rest. It is held during calls to the driver.
	feeding sync.Mutex
	dog     timer
	held    device
	// asked is the timeout that dog was given, and granted the one that it has.
	asked, granted time.Duration
	// searchBegan is when a watchdog was first looked for.
	searchBegan time.Time
	finished    bool
}

// wanted is what a keeper has been told.
type wanted struct {
	on           bool
	timeout      time.Duration
	loadSoftware func() error
	// judged is when the judge of an update's trial was last heard of. It is zero outside a trial.
	judged       time.Time
	shuttingDown bool
}

// state is what a keeper does, and what keeps it from doing as it was told.
type state struct{ doing, trouble string }

// NewKeeper returns the keeper of this machine's watchdog.
func NewKeeper() *Keeper {
	return &Keeper{
		devices: func() []device { return devicesIn(class) },
		start:   func(d device) (timer, error) { return open(d) },
	}
}

func (k *Keeper) order(change func(*wanted)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change(&k.wanted)
	k.orders.Notify()
}

func (k *Keeper) configure(settings config.Watchdog, loadSoftware func() error) {
	k.order(func(w *wanted) {
		w.on = !config.IsOff(settings.Enabled)
		w.timeout = time.Duration(settings.Timeout)
		w.loadSoftware = loadSoftware
	})
}

// BeginTrial keeps the watchdog running whatever is configured. From then on it is fed only while [Keeper.Judging] is
// called at least once in each [Timeout], so a trial that cannot be judged ends in a reset. Only the first call counts.
func (k *Keeper) BeginTrial() {
	k.order(func(w *wanted) { w.judged = cmp.Or(w.judged, time.Now()) })
}

// Judging shows that the trial is still being judged.
func (k *Keeper) Judging() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.wanted.judged = time.Now()
}

// EndTrial goes back to what is configured.
func (k *Keeper) EndTrial() { k.order(func(w *wanted) { w.judged = time.Time{} }) }

// BeginShutdown has the watchdog fed without a trial's judge, which stops with the other services. Each step of a
// shutdown has a deadline of its own.
func (k *Keeper) BeginShutdown() { k.order(func(w *wanted) { w.shuttingDown = true }) }

// Finish ends the feeding. For a reboot the watchdog runs on, in case the kernel hangs on its way down. Otherwise it is
// turned off, since a reset would start a machine that is meant to stay off.
func (k *Keeper) Finish(reboot bool) error {
	k.feeding.Lock()
	defer k.feeding.Unlock()
	k.finished = true
	if k.dog == nil {
		return nil
	}
	if !reboot {
		return k.release()
	}
	k.dog.setTimeout(k.held.fit(rebootTimeout))
	k.dog.Feed()
	return nil
}

// Run feeds the watchdog until ctx ends. Before each feeding it calls alive, which must block if PID 1 is stuck.
func (k *Keeper) Run(ctx context.Context, alive func()) {
	step := func(context.Context) (reconcile.Next, error) {
		alive()
		return k.step(), nil
	}
	_ = reconcile.Loop{Inputs: reconcile.On(&k.orders), Step: step}.Run(ctx) // no step fails
}

func (k *Keeper) step() reconcile.Next {
	k.feeding.Lock()
	defer k.feeding.Unlock()
	k.mu.Lock()
	w := k.wanted
	k.mu.Unlock()
	onTrial := !w.judged.IsZero()
	var err error
	switch {
	case k.finished:
		return reconcile.Done()
	case w.on || onTrial:
		err = k.acquire(w.loadSoftware)
	default:
		err = k.release()
	}
	if k.dog == nil {
		k.report("no watchdog runs", err)
		if w.on || onTrial {
			return reconcile.Within(hardwareWait)
		}
		return reconcile.OnChange()
	}
	if timeout := k.held.fit(cmp.Or(w.timeout, Timeout)); timeout != k.asked {
		k.asked, k.granted = timeout, k.dog.setTimeout(timeout)
	}
	if onTrial && !w.shuttingDown && time.Since(w.judged) > Timeout {
		err = errors.New("the update's trial is stuck, so the watchdog is left to reset the machine")
	} else {
		k.dog.Feed()
	}
	k.report(fmt.Sprintf("feeding %s, whose timeout is %s", k.held, k.granted), err)
	return reconcile.Within(k.granted / 4)
}

// acquire starts a watchdog if none is held, and changes from the software one to hardware that has appeared.
func (k *Keeper) acquire(loadSoftware func() error) error {
	if k.dog != nil && !k.held.isSoftware() {
		return nil
	}
	all, err := k.search(loadSoftware)
	if len(all) == 0 {
		return err
	}
	next := all[0]
	if k.dog != nil && (next.isSoftware() || k.held.noWayOut) {
		return nil
	}
	// One that the initramfs has left running would reset the machine unless it is taken over.
	if i := slices.IndexFunc(all, func(d device) bool { return d.active }); i >= 0 && k.dog == nil {
		next = all[i]
	}
	dog, err := k.start(next)
	if err != nil {
		return err
	}
	err = k.release()
	k.dog, k.held, k.asked = dog, next, 0
	return err
}

// search returns the machine's watchdogs. It loads the software one if no other has appeared in time.
func (k *Keeper) search(loadSoftware func() error) ([]device, error) {
	k.searchBegan = cmp.Or(k.searchBegan, time.Now())
	all := k.devices()
	if len(all) > 0 || loadSoftware == nil || time.Since(k.searchBegan) < hardwareWait {
		return all, nil
	}
	if err := loadSoftware(); err != nil {
		return nil, fmt.Errorf("this machine has no watchdog, and the software one does not load: %w", err)
	}
	return k.devices(), nil
}

// release turns off the watchdog that is held. It keeps one that would go on counting.
func (k *Keeper) release() error {
	if k.dog == nil {
		return nil
	}
	if k.held.noWayOut {
		return fmt.Errorf("%s cannot be turned off, since its driver has the parameter nowayout", k.held)
	}
	err := k.dog.Stop()
	k.dog = nil
	return err
}

func (k *Keeper) report(doing string, trouble error) {
	now := state{doing: doing}
	if trouble != nil {
		now.trouble = trouble.Error()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if now != k.state {
		k.state = now
		k.reports.Notify()
	}
}

func (k *Keeper) current() state {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.state
}
