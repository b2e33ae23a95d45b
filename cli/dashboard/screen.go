package dashboard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/cli/conn"
)

const redrawEvery = 500 * time.Millisecond

// The terminal's control sequences.
const (
	// enterScreen switches to a screen of its own, with no cursor, on which lines do not wrap.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	toTop       = "\x1b[H"
	toRow       = "\x1b[%d;1H"
	clearLine   = "\x1b[2K"
	clearBelow  = "\x1b[J"

	normal  = "\x1b[0m"
	bold    = "\x1b[1m"
	inverse = "\x1b[7m"
	red     = "\x1b[31m"
	green   = "\x1b[32m"
	yellow  = "\x1b[33m"
	reset   = "\x1b[m"
)

// The keys, as a terminal sends them.
const (
	keyUp       = "\x1b[A"
	keyDown     = "\x1b[B"
	keyEscape   = "\x1b"
	keyControlC = "\x03"
)

// Run shows the dashboard until the user quits. Standard input and output must be a terminal.
func Run(ctx context.Context, cluster conn.Cluster) error {
	nodes, err := cluster.Targets(ctx)
	if err != nil {
		return err
	}
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return err
	}
	fmt.Print(enterScreen)
	ctx, quit := context.WithCancel(ctx)
	defer quit()

	b := &board{}
	t := tracker{cluster: cluster, board: b, stops: map[string]context.CancelFunc{}}
	t.track(ctx, nodes)
	go t.run(ctx)
	var pressed notify.Notifier
	go func() {
		readKeys(os.Stdin, b, &pressed)
		quit()
	}()
	redraw := func(context.Context) (reconcile.Next, error) { return reconcile.Within(redrawEvery), draw(b) }
	err = reconcile.Loop{Inputs: reconcile.On(&pressed), Step: redraw}.Run(ctx)

	fmt.Print(leaveScreen)
	restoreErr := term.Restore(int(os.Stdin.Fd()), before)
	return errors.Join(err, restoreErr)
}

// readKeys moves the selection, and returns when the user quits.
func readKeys(in io.Reader, b *board, pressed *notify.Notifier) {
	typed := make([]byte, 16)
	for {
		n, err := in.Read(typed)
		if err != nil {
			return
		}
		switch string(typed[:n]) {
		case "q", keyEscape, keyControlC:
			return
		case "k", keyUp:
			b.moveSelection(-1)
		case "j", keyDown:
			b.moveSelection(1)
		}
		pressed.Notify()
	}
}

func draw(b *board) error {
	columns, rows, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		return err
	}
	_, err = os.Stdout.WriteString(screen(b.lines(max(rows/2, 1), time.Now()), columns, rows))
	return err
}

// screen cuts the lines to the terminal's size, and keeps its last row for the keys.
func screen(lines []string, columns, rows int) string {
	var text strings.Builder
	text.WriteString(toTop)
	for _, line := range lines[:min(len(lines), max(rows-1, 0))] {
		runes := []rune(line)
		text.WriteString(clearLine + styleOf(line) + string(runes[:min(len(runes), columns)]) + reset + "\r\n")
	}
	fmt.Fprintf(&text, clearBelow+toRow+inverse+" ↑ ↓ pick a node   q quits "+reset, rows)
	return text.String()
}

// styleOf goes by a line's second word, which in both tables is the state.
func styleOf(line string) string {
	words := append(strings.Fields(line), "", "")
	if words[0] == "Keelson:" || words[0] == "Services" {
		return bold
	}
	switch words[1] {
	case "STATE":
		return bold
	case "ready":
		return green
	case "unreachable", "refused", "failed", "problem:":
		return red
	case "not-ready", "degraded", "waiting", "starting", "stopping", "warning:":
		return yellow
	default:
		return normal
	}
}
