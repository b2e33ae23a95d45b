package process

import (
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
)

// DisregardSignals keeps this process running when it gets SIGHUP or SIGTERM.
//
// The kernel spares PID 1 only the signals that it has no handler for. Go has one for these, which ends the process,
// and so panics the kernel. Programs that share the node's processes send them to have systemd reload.
// SIGQUIT and SIGABRT still crash it, with a trace, since that is what they are for.
func DisregardSignals() {
	// With signal.Ignore, children would inherit that. Nobody reads the channel, so the signals are dropped.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGTERM)
}
