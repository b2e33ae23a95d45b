package power

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
)

// These signals carry a request to PID 1. They are SIGRTMIN+4 and SIGRTMIN+5, which mean the same to systemd.
const (
	powerOffSignal = unix.Signal(38)
	rebootSignal   = unix.Signal(39)
)

// IsCommand reports whether a program of that name is one of [layout.PowerCommands].
func IsCommand(program string) bool {
	return slices.Contains(layout.PowerCommands(), filepath.Base(program))
}

// Main is the main function of those commands. It asks PID 1 for a clean shutdown, and exits without waiting for it.
func Main() {
	name := filepath.Base(os.Args[0])
	request, err := parseCommand(name, os.Args[1:])
	if err == nil {
		err = send("/proc/1", request)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// parseCommand refuses every flag that it does not know, since some mean that the machine is to stay up.
//
// To halt is to power off. QEMU's agent reboots with "shutdown -h -r +0 MESSAGE", so -r outweighs -h.
func parseCommand(name string, args []string) (Request, error) {
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	reboot := flags.BoolP("reboot", "r", false, "")
	powerOff := flags.BoolP("poweroff", "P", false, "")
	powerOffToo := flags.BoolP("p", "p", false, "")
	flags.BoolP("halt", "H", false, "")
	flags.BoolP("h", "h", false, "")
	flags.BoolP("force", "f", false, "") // the shutdown is clean all the same
	flags.Bool("no-wall", false, "")
	if err := flags.Parse(args); err != nil {
		return 0, fmt.Errorf("%w; usage: %s [-r | -P | -H | -h] [now [MESSAGE]]", err, name)
	}
	if when := flags.Arg(0); flags.NArg() > 0 && !slices.Contains([]string{"now", "+0", "0"}, when) {
		return 0, fmt.Errorf(`the time must be "now" or "+0", and not %.40q: a node schedules no shutdown`, when)
	}
	if *reboot || name == "reboot" && !*powerOff && !*powerOffToo {
		return Reboot, nil
	}
	return PowerOff, nil
}

// send signals the process that has that directory in procfs, if it runs this same program. It goes by the directory
// because the number 1 would be another process in a pod that has only changed its root to the node's.
func send(process string, request Request) error {
	self, err := os.Stat("/proc/self/exe")
	if err != nil {
		return err
	}
	other, err := os.Stat(filepath.Join(process, "exe"))
	if err != nil {
		return fmt.Errorf("only the node's root may ask for that: %w", err)
	}
	errElsewhere := errors.New(`PID 1 is not Keelson's init; a pod needs "hostPID: true"`)
	if !os.SameFile(self, other) {
		return errElsewhere
	}
	dir, err := os.Open(process)
	if err != nil {
		return err
	}
	defer dir.Close()
	signal := powerOffSignal
	if request == Reboot {
		signal = rebootSignal
	}
	err = unix.PidfdSendSignal(int(dir.Fd()), signal, nil, 0)
	if errors.Is(err, unix.EINVAL) { // it is outside our PID namespace
		return errElsewhere
	}
	return os.NewSyscallError("signal PID 1", err)
}
