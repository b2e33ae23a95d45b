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

// Timeout is how long a watchdog waits to be fed. One that cannot count so far keeps its own.
const Timeout = 2 * time.Minute

// Software is the module that stands in for missing hardware. It catches a hung program, but not a hung kernel.
const Software = "softdog"

const device = "/dev/watchdog0"

// A Watchdog is one that runs. It goes on running when its program ends.
type Watchdog struct{ file *os.File }

// Start starts the machine's first watchdog, or takes it over.
func Start() (*Watchdog, error) {
	f, err := os.OpenFile(device, os.O_WRONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	_ = unix.IoctlSetPointerInt(int(f.Fd()), unix.WDIOC_SETTIMEOUT, int(Timeout.Seconds())) // see Timeout
	return &Watchdog{f}, nil
}

// Feed puts the reset off. It does nothing on nil.
func (w *Watchdog) Feed() {
	if w != nil {
		_, _ = w.file.Write([]byte{0}) // a failure ends in the reset, which is the remedy
	}
}

// Leave lets go of the watchdog, which runs on.
func (w *Watchdog) Leave() {
	if w != nil {
		w.file.Close()
	}
}

// Stop turns it off. The kernel feeds hardware that cannot be.
func (w *Watchdog) Stop() error {
	if w == nil {
		return nil
	}
	_, err := w.file.WriteString("V")
	return errors.Join(err, w.file.Close())
}

// Fired reports whether a watchdog says that it caused the last reset. Not all can.
func Fired() bool {
	files, _ := filepath.Glob("/sys/class/watchdog/*/bootstatus")
	for _, file := range files {
		text, _ := os.ReadFile(file)
		if status, _ := strconv.Atoi(strings.TrimSpace(string(text))); status&unix.WDIOF_CARDRESET != 0 {
			return true
		}
	}
	return false
}
