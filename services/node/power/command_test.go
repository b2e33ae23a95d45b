package power

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestTheCommandsTakeWhatKernelsAndAgentsPass(t *testing.T) {
	for line, want := range map[string]Request{
		// The kernel's orderly_poweroff and orderly_reboot.
		"/sbin/poweroff": PowerOff,
		"/sbin/reboot":   Reboot,
		// QEMU's guest agent.
		"shutdown -h -P +0 hypervisor initiated shutdown": PowerOff,
		"shutdown -h -H +0 hypervisor initiated shutdown": PowerOff,
		"shutdown -h -r +0 hypervisor initiated shutdown": Reboot,
		// open-vm-tools.
		"/sbin/shutdown -h now": PowerOff,
		"/sbin/shutdown -r now": Reboot,

		"halt":                   PowerOff,
		"shutdown":               PowerOff,
		"reboot -f":              Reboot,
		"reboot -p":              PowerOff,
		"poweroff --reboot":      Reboot,
		"shutdown now --no-wall": PowerOff,
	} {
		words := strings.Fields(line)
		got, err := parseCommand(strings.TrimPrefix(words[0], "/sbin/"), words[1:])
		if !IsCommand(words[0]) || err != nil || got != want {
			t.Errorf("%q means %s: %v", line, got, err)
		}
	}
}

func TestWhatDoesNotMeanAShutdownNowIsRefused(t *testing.T) {
	for _, args := range []string{"-c", "-k now", "--help", "--show", "-w", "-h +5", "-r 23:00", "-h -1", "later"} {
		if got, err := parseCommand("shutdown", strings.Fields(args)); err == nil {
			t.Errorf("shutdown %s means %s", args, got)
		}
	}
}

func TestACommandsRequestReachesTheSwitch(t *testing.T) {
	defer signal.Reset(unix.SIGINT, powerOffSignal, rebootSignal)
	for _, want := range []Request{PowerOff, Reboot} {
		s := make(Switch, 1)
		s.obeySignals()
		if err := send("/proc/self", want); err != nil {
			t.Fatal(err)
		}
		select {
		case got := <-s:
			if got != want {
				t.Errorf("it is %s, and not %s", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("it is not %s", want)
		}
	}
}

func TestAnotherProgramIsNeverSignalled(t *testing.T) {
	other := exec.CommandContext(t.Context(), "sleep", "60")
	if err := other.Start(); err != nil {
		t.Fatal(err)
	}
	err := send(fmt.Sprint("/proc/", other.Process.Pid), PowerOff)
	if err == nil || !strings.Contains(err.Error(), "not Keelson's init") {
		t.Errorf("the error is %v", err)
	}
	if err := other.Process.Signal(os.Kill); err != nil {
		t.Fatal(err)
	}
	if err := other.Wait(); err == nil || err.Error() != "signal: killed" {
		t.Errorf("it ended with %v", err)
	}
}
