// Package power carries requests to reboot or turn off the machine.
package power

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/kernel/netlinkfeed"
)

// A Request is a command of reboot(2).
type Request int

// These can be asked for.
const (
	Reboot   Request = unix.LINUX_REBOOT_CMD_RESTART
	PowerOff Request = unix.LINUX_REBOOT_CMD_POWER_OFF
)

func (r Request) String() string {
	if r == Reboot {
		return "rebooting"
	}
	return "powering off"
}

// A Switch passes the first request on to PID 1, and drops the rest.
type Switch chan Request

// NewSwitch returns a Switch that Ctrl-Alt-Del and the commands of [Main] also operate.
func NewSwitch() Switch {
	s := make(Switch, 1)
	s.obeySignals()
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_CAD_OFF) // fails in a namespace, which has no keyboard
	return s
}

// obeySignals takes SIGINT for Ctrl-Alt-Del, by which Xen also asks for a reboot.
func (s Switch) obeySignals() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, rebootSignal, powerOffSignal)
	go func() {
		if <-signals == powerOffSignal {
			s.Ask(PowerOff)
		} else {
			s.Ask(Reboot)
		}
	}()
}

// Ask makes a request. It never waits.
func (s Switch) Ask(r Request) {
	select {
	case s <- r:
	default:
	}
}

const (
	buttonName        = "power-button"
	buttonDescription = "Shuts the node down when its power button is pressed"
)

// Button returns the service "power-button", which listens to ACPI.
func (s Switch) Button(devices graph.Key) graph.Service {
	return graph.Service{
		Name:        buttonName,
		Description: buttonDescription,
		Needs:       graph.Keys(devices),
		Run:         s.watchACPI,
	}
}

// SignalButton returns the service "power-button" of a node in namespaces, whose button is SIGPWR.
func (s Switch) SignalButton() graph.Service {
	return graph.Service{Name: buttonName, Description: buttonDescription, Run: s.watchSignal}
}

func (s Switch) watchACPI(ctx context.Context) error {
	family, err := netlink.GenlFamilyGet("acpi_event")
	if errors.Is(err, unix.ENOENT) {
		graph.Describe(ctx, "this machine has no ACPI")
		graph.Ready(ctx)
		return nil
	}
	if err != nil {
		return fmt.Errorf("find ACPI's events: %w", err)
	}
	feed, err := netlinkfeed.Open(ctx, unix.NETLINK_GENERIC, int(family.Groups[0].ID))
	if err != nil {
		return err
	}
	graph.Ready(ctx)
	for {
		event, err := feed.Next()
		if err != nil {
			return err
		}
		if bytes.Contains(event, []byte("button/power\x00")) {
			s.press(ctx)
		}
	}
}

func (s Switch) watchSignal(ctx context.Context) error {
	pressed := make(chan os.Signal, 1)
	signal.Notify(pressed, unix.SIGPWR)
	defer signal.Stop(pressed)
	graph.Ready(ctx)
	select {
	case <-pressed:
		s.press(ctx)
	case <-ctx.Done():
	}
	return nil
}

func (s Switch) press(ctx context.Context) {
	graph.Log(ctx).Info("the power button was pressed")
	s.Ask(PowerOff)
}
