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

// Timeout is how long a watchdog waits to be fed. Hardware that cannot count so far keeps its own timeout.
const Timeout = 2 * time.Minute

// Software is the module that stands in for missing hardware. It catches a hung program, but not a hung kernel.
const Software = "softdog"

const device = "/dev/watchdog0"

// A Watchdog is a running watchdog. It goes on running when its program ends. The methods of a nil Watchdog do nothing,
// so a caller can carry on if [Start] has failed.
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

// Feed puts the reset off for another [Timeout].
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
func Fired() bool { return firedIn("/sys/class/watchdog") }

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
