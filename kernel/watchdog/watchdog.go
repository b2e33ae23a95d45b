// Package watchdog has the machine reset unless a program keeps showing that it is alive.
package watchdog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Timeout is how long a watchdog waits to be fed, unless another is configured or the hardware cannot count so far.
const Timeout = 2 * time.Minute

// Software is the module that stands in for missing hardware. It catches a hung program, but not a hung kernel.
const Software = "softdog"

// A Watchdog is a running watchdog. It goes on running when its program ends. The methods of a nil Watchdog do nothing,
// so a caller can carry on if [Start] has failed.
type Watchdog struct{ file *os.File }

// Start starts the machine's best watchdog. PID 1 has a [Keeper] instead.
func Start() (*Watchdog, error) {
	all := devicesIn(class)
	if len(all) == 0 {
		return nil, errors.New("this machine has no watchdog")
	}
	w, err := open(all[0])
	if err != nil {
		return nil, err
	}
	w.setTimeout(all[0].fit(Timeout))
	return w, nil
}

// open starts a watchdog, or takes over one that a program has left running.
func open(d device) (*Watchdog, error) {
	f, err := os.OpenFile("/dev/"+d.name, os.O_WRONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	return &Watchdog{f}, nil
}

// setTimeout returns the timeout that the watchdog has afterwards, since some keep their own. If it does not tell, that
// is taken to be short.
func (w *Watchdog) setTimeout(timeout time.Duration) time.Duration {
	_ = unix.IoctlSetPointerInt(int(w.file.Fd()), unix.WDIOC_SETTIMEOUT, int(timeout.Seconds()))
	seconds, _ := unix.IoctlGetUint32(int(w.file.Fd()), unix.WDIOC_GETTIMEOUT)
	return time.Duration(max(seconds, 1)) * time.Second
}

// Feed puts the reset off for another timeout.
func (w *Watchdog) Feed() {
	if w != nil {
		_, _ = w.file.Write([]byte{0}) // a failure ends in the reset, which is the remedy
	}
}

// Leave closes the device and leaves the watchdog running. Unless another program takes it over, the machine is reset.
func (w *Watchdog) Leave() {
	if w != nil {
		w.file.Close()
	}
}

// Stop turns the watchdog off. If the hardware cannot be turned off, the kernel feeds it from then on.
func (w *Watchdog) Stop() error {
	if w == nil {
		return nil
	}
	_, err := w.file.WriteString("V") // the "magic close" of the kernel's watchdog API
	return errors.Join(err, w.file.Close())
}

// Fired reports whether a watchdog says that it caused the last reset. Not all hardware can tell.
func Fired() bool { return firedIn(class) }

func firedIn(class string) bool {
	files, _ := filepath.Glob(filepath.Join(class, "*", "bootstatus")) // the pattern is valid
	for _, file := range files {
		text, _ := os.ReadFile(file)
		status, _ := strconv.Atoi(strings.TrimSpace(string(text))) // 0 if it cannot be read
		if status&unix.WDIOF_CARDRESET != 0 {
			return true
		}
	}
	return false
}
