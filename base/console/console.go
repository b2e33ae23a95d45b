// Package console tells whoever looks at the machine how it is doing.
package console

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/printable"
)

// quietAfter is how long no service must change before the node is summed up.
const quietAfter = 3 * time.Second

// A Console prints lines without ever holding up its caller: a serial line
// with flow control can block for good.
type Console struct {
	lines   chan string // an empty one asks for a token on flushed
	flushed chan struct{}
}

// New returns a Console that writes to out.
func New(out ...io.Writer) *Console {
	c := &Console{lines: make(chan string, 256), flushed: make(chan struct{}, 1)}
	go func() {
		for line := range c.lines {
			if line == "" {
				c.flushed <- struct{}{}
				continue
			}
			for _, w := range out {
				_, _ = io.WriteString(w, line) // a broken console has no other to complain on
			}
		}
	}()
	return c
}

// Kernel opens each of the kernel's consoles. /dev/console is only the last.
func Kernel() []io.Writer {
	active, _ := os.ReadFile("/sys/class/tty/console/active")
	var all []io.Writer
	for name := range strings.FieldsSeq(string(active)) {
		if f, err := os.OpenFile("/dev/"+name, os.O_WRONLY|unix.O_NOCTTY, 0); err == nil {
			all = append(all, f)
		}
	}
	return all
}

// Say prints a line, or drops it if the console is far behind.
func (c *Console) Say(text string) {
	c.send(fmt.Sprintf("[%7.2f]%s%s\n", graph.Uptime().Seconds(), layout.ConsoleTag, printable.Line(text)))
}

func (c *Console) send(line string) {
	select {
	case c.lines <- line:
	default:
	}
}

// Flush waits up to a second for what was said to be written.
func (c *Console) Flush() {
	c.send("")
	select {
	case <-c.flushed:
	case <-time.After(time.Second):
	}
}

// Narrate says how each service changes, until ctx ends. Whenever that has gone quiet, it sums the node up.
func Narrate(ctx context.Context, statuses func() ([]graph.Status, <-chan struct{}), say func(string)) {
	said, worked := map[string]string{}, map[string]bool{}
	var quiet <-chan time.Time
	for ctx.Err() == nil {
		all, changed := statuses()
		for _, s := range all {
			if s.State == graph.Running {
				worked[s.Name] = true
			}
			// A service that has never had all that it watches has lost nothing.
			if s.State == graph.Degraded && s.BlockedOn != "" && !worked[s.Name] {
				continue
			}
			if text := describe(s); text != "" && text != said[s.Name] {
				said[s.Name] = text
				quiet = time.After(quietAfter)
				say(text)
			}
		}
		select {
		case <-changed:
		case <-quiet:
			say(summary(all))
		case <-ctx.Done():
		}
	}
}

// summary has the node's name, addresses and state, and its first problem.
func summary(all []graph.Status) string {
	detail := func(service, otherwise string) string {
		if s, _ := graph.Find(all, service); s.FirstReady != 0 && s.State == graph.Running {
			return s.Detail
		}
		return otherwise
	}
	text := "== " + detail("identity", "no name yet") + " | " + detail("network", "no address") + " | "
	causes := graph.RootCauses(all)
	if len(causes) == 0 {
		return text + "ready =="
	}
	// A service that has failed says more than one that is starting.
	first := causes[max(slices.IndexFunc(causes, func(s graph.Status) bool { return s.State == graph.Failed }), 0)]
	return text + "not ready: " + graph.Explain(all, first.Name) + " =="
}

// describe returns "" for a state that is not worth a line.
func describe(s graph.Status) string {
	text := s.Name + " is " + string(s.State)
	switch {
	case s.State == graph.Off:
		return ""
	case s.State == graph.Failed:
		return s.Name + " failed: " + s.LastError
	case s.State == graph.Degraded && s.BlockedOn != "":
		return text + ": it waits for " + s.BlockedOn
	case s.Detail != "":
		return text + ": " + s.Detail
	case s.State == graph.Running, s.State == graph.Stopped:
		return text
	}
	return ""
}
