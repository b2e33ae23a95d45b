package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/cli/state"
)

const refreshEvery = 2 * time.Second

// A tile is what the dashboard knows of one node.
type tile struct {
	statusRow
	services []serviceRow
	// stop ends its refreshing.
	stop context.CancelFunc
}

func bar(used, all int64) string {
	if all == 0 {
		return "-"
	}
	filled := int(min(max(8*used/all, 0), 8))
	return fmt.Sprintf("%s%s %d%%", strings.Repeat("█", filled), strings.Repeat("░", 8-filled), 100*used/all)
}

func (t tile) cells() []string {
	if t.BootID == "" {
		return []string{t.Name, t.State}
	}
	data := filesystem{}
	if len(t.Filesystems) > 0 {
		data = t.Filesystems[len(t.Filesystems)-1]
	}
	return []string{
		t.Name,
		t.State,
		orDash(strings.Join(t.Roles, ",")),
		orDash(t.Etcd),
		fmt.Sprintf("%.2f", t.Load),
		bar(t.MemoryBytes-t.AvailableMemoryBytes, t.MemoryBytes),
		bar(
			data.SizeBytes-data.FreeBytes,
			data.SizeBytes,
		),
		fmt.Sprint(t.Revision),
		brief(time.Duration(t.UptimeSeconds) * time.Second),
	}
}

// A board is the dashboard's state.
type board struct {
	mu       sync.Mutex
	tiles    []tile
	selected int
}

func (c *cli) dashboard() *cobra.Command {
	return command(
		"dashboard",
		"Watch the cluster live; away from a terminal, print one view",
		func(ctx context.Context, _ []string) error {
			nodes, err := c.targets(ctx)
			if err != nil {
				return err
			}
			b := &board{}
			if isTerminal(os.Stdin) && isTerminal(os.Stdout) {
				return c.show(ctx, b, nodes)
			}
			for _, node := range nodes {
				t, s := c.refresh(ctx, node, nil)
				b.tiles = append(b.tiles, t)
				s.hangUp()
			}
			printText(strings.Join(b.lines(len(nodes)), "\n"))
			return nil
		},
	)
}

// refresh returns the connection to use next time.
func (c *cli) refresh(ctx context.Context, node state.Node, s *session) (t tile, _ *session) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	var err error
	if s == nil {
		s, err = c.connect(ctx, node)
	} else {
		s.status, err = s.Status(ctx, &nodev1.StatusRequest{})
	}
	if err == nil {
		t.statusRow = newStatusRow(node.Name, s.status, nil)
		t.services, err = listServices(ctx, s)
	}
	if err != nil {
		s.hangUp()
		return tile{statusRow: newStatusRow(node.Name, nil, plain(err))}, nil
	}
	return t, s
}

// track keeps a tile for just these nodes. Each is refreshed by itself, so a dead one holds up no other.
func (c *cli) track(ctx context.Context, b *board, nodes []state.Node) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tiles = slices.DeleteFunc(b.tiles, func(t tile) bool {
		gone := !slices.ContainsFunc(nodes, func(n state.Node) bool { return n.Name == t.Name })
		if gone {
			t.stop()
		}
		return gone
	})
	for _, node := range nodes {
		if b.index(node.Name) < 0 {
			ctx, stop := context.WithCancel(ctx)
			b.tiles = append(b.tiles, tile{statusRow: statusRow{Name: node.Name, State: "connecting"}, stop: stop})
			go c.keepFresh(ctx, b, node)
		}
	}
}

func (b *board) index(name string) int {
	return slices.IndexFunc(b.tiles, func(t tile) bool { return t.Name == name })
}

func (c *cli) keepFresh(ctx context.Context, b *board, node state.Node) {
	var s *session
	defer func() { s.hangUp() }()
	for ; ctx.Err() == nil; time.Sleep(refreshEvery) {
		var t tile
		t, s = c.refresh(ctx, node, s)
		b.mu.Lock()
		if i := b.index(node.Name); i >= 0 {
			b.tiles[i].statusRow, b.tiles[i].services = t.statusRow, t.services
		}
		b.mu.Unlock()
	}
}

// lines shows at most so many nodes, around the selected one. Nothing in them is a control character.
func (b *board) lines(most int) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.selected = max(min(b.selected, len(b.tiles)-1), 0)
	ready := 0
	for _, t := range b.tiles {
		if t.State == "ready" {
			ready++
		}
	}
	var text bytes.Buffer
	fmt.Fprintf(
		&text,
		"Keelson: %d of %d nodes are ready, at %s\n\n",
		ready,
		len(b.tiles),
		time.Now().Format(time.TimeOnly),
	)
	first := max(b.selected-most+1, 0)
	_ = writeTable(
		&text,
		"NODE STATE ROLES ETCD LOAD MEMORY DATA CONFIG UPTIME",
		b.tiles[first:min(first+most, len(b.tiles))],
	) // to memory
	t := b.tiles[b.selected]
	fmt.Fprintf(
		&text,
		"\n%s\n",
		printable.Line(fmt.Sprintf("Services of %s %s", t.Name, strings.Join(t.Addresses, " "))),
	)
	// What does not work comes first, and then what changed last.
	services := slices.DeleteFunc(slices.Clone(t.services), func(s serviceRow) bool { return s.State == "off" })
	slices.SortStableFunc(services, func(a, b serviceRow) int {
		return cmp.Or(min(len(b.Cause), 1)-min(len(a.Cause), 1), b.Since.Compare(a.Since))
	})
	_ = writeTable(&text, servicesHeader, services)
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

func (c *cli) show(ctx context.Context, b *board, nodes []state.Node) error {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return err
	}
	fmt.Print("\x1b[?1049h\x1b[?25l\x1b[?7l") // a screen of its own, with no cursor, on which lines do not wrap
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	c.track(ctx, b, nodes)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(5 * refreshEvery) {
			if nodes, err := c.targets(ctx); err == nil {
				c.track(ctx, b, nodes)
			}
		}
	}()
	pressed := make(chan struct{}, 1)
	go func() { b.obey(pressed); quit() }()
	for err == nil && ctx.Err() == nil {
		err = b.draw()
		select {
		case <-pressed:
		case <-time.After(500 * time.Millisecond):
		case <-ctx.Done():
		}
	}
	fmt.Print("\x1b[?7h\x1b[?25h\x1b[?1049l")
	restoreErr := term.Restore(int(os.Stdin.Fd()), before)
	return errors.Join(err, restoreErr)
}

// obey returns at q, Escape or Control-C.
func (b *board) obey(pressed chan<- struct{}) {
	for typed := make([]byte, 16); ; pressed <- struct{}{} {
		n, err := os.Stdin.Read(typed)
		key := string(typed[:n])
		if err != nil || key == "q" || key == "\x1b" || key == "\x03" {
			return
		}
		b.mu.Lock()
		b.selected += map[string]int{"\x1b[A": -1, "k": -1, "\x1b[B": 1, "j": 1}[key]
		b.mu.Unlock()
	}
}

func (b *board) draw() error {
	columns, rows, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		return err
	}
	lines, screen := b.lines(max(rows/2, 1)), "\x1b[H"
	for _, line := range lines[:min(len(lines), max(rows-1, 0))] {
		cut := []rune(line)
		screen += "\x1b[2K\x1b[" + colour(line) + "m" + string(cut[:min(len(cut), columns)]) + "\x1b[m\r\n"
	}
	_, err = fmt.Printf("%s\x1b[J\x1b[%d;1H\x1b[7m ↑ ↓ pick a node   q quits \x1b[m", screen, rows)
	return err
}

// colour returns a line's attributes, by its second word.
func colour(line string) string {
	words := append(strings.Fields(line), "", "")
	switch {
	case words[1] == "STATE", words[0] == "Keelson:", words[0] == "Services":
		return "1"
	case words[1] == "ready":
		return "32"
	case slices.Contains([]string{"unreachable", "refused", "failed", "problem:"}, words[1]):
		return "31"
	case slices.Contains([]string{"not-ready", "degraded", "waiting", "starting", "stopping", "warning:"}, words[1]):
		return "33"
	default:
		return "0"
	}
}
