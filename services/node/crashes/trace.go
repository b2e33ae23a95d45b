package crashes

import (
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// TraceDevice puts each line that is written to it into the kernel's log.
// /dev/kmsg would not do: it makes a line of each write, and Go writes a trace a word at a time.
const TraceDevice = "/dev/ttyprintk"

// CopyTraceTo has Go write its trace to device too, if this process crashes. The end of PID 1 panics the kernel,
// whose record then holds that trace. The console gets it in any case.
func CopyTraceTo(device string) error {
	f, err := os.OpenFile(device, os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		return fmt.Errorf("a crash of this process would leave no trace in the kernel's log: %w", err)
	}
	defer f.Close() // Go keeps a descriptor of its own
	return debug.SetCrashOutput(f, debug.CrashOptions{})
}
