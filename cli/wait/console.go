package wait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/ui"
)

// consoleTail is how many lines of the console an error quotes.
const consoleTail = 20

// followConsole shows the stages of a local machine's boot. It returns only if the boot fails or ctx ends.
func followConsole(ctx context.Context, u ui.UI, w Watch) error {
	return Until(ctx, func() (bool, error) {
		off := w.Machine.PID() == 0 // read before the console, so that the machine's last words are seen
		for _, line := range w.Console.Lines() {
			stage, failure := parseConsoleLine(line)
			if stage != "" {
				u.Progress(w.Node.Name + ": " + stage)
			}
			if failure != nil {
				return false, failure
			}
		}
		if off {
			return false, fmt.Errorf(
				"the machine is off: %s",
				cmp.Or(w.Machine.Complaints(), "it was turned off or cut"),
			)
		}
		return false, nil
	})
}

// parseConsoleLine returns what Keelson says in a line, if anything, and an error if the line means that the boot
// has failed. The kernel and the firmware have no other way to tell of that.
func parseConsoleLine(line string) (stage string, failure error) {
	stamp, text, ours := strings.Cut(line, layout.ConsoleTag)
	switch {
	case ours && strings.HasPrefix(text, layout.ConsoleCannotStart):
		return stamp + " " + text, errors.New(text)
	case ours:
		return stamp + " " + text, nil
	case strings.Contains(line, "Kernel panic"):
		return "", errors.New("the kernel panicked")
	case strings.Contains(line, "BdsDxe: failed to"):
		return "", errors.New("the firmware cannot boot the disk")
	default:
		return "", nil
	}
}

func withConsoleTail(err error, machine *localcluster.Machine) error {
	lines := machine.Console().Lines()
	tail := lines[max(len(lines)-consoleTail, 0):]
	return fmt.Errorf("%w\n\nThe console's last lines:\n  %s", err, strings.Join(tail, "\n  "))
}
