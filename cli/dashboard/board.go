package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/printable"
	"github.com/keelson-os/keelson/cli/nodestatus"
	"github.com/keelson-os/keelson/cli/servicelist"
	"github.com/keelson-os/keelson/cli/ui"
)

// A tile is what the dashboard knows of one node.
type tile struct {
	nodestatus.Row
	services []servicelist.Service
}

const tileHeader = "NODE STATE ROLES ETCD LOAD MEMORY DATA CONFIG UPTIME"

func (t tile) Cells() []string {
	if !t.Answered() {
		return []string{t.Name, t.State}
	}
	var data nodestatus.Filesystem
	if len(t.Filesystems) > 0 {
		data = t.Filesystems[len(t.Filesystems)-1]
	}
	return []string{
		t.Name,
		t.State,
		ui.OrDash(strings.Join(t.Roles, ",")),
		ui.OrDash(t.Etcd),
		fmt.Sprintf("%.2f", t.Load),
		bar(t.MemoryBytes-t.AvailableMemoryBytes, t.MemoryBytes),
		bar(data.SizeBytes-data.FreeBytes, data.SizeBytes),
		strconv.FormatInt(t.Revision, 10),
		ui.Duration(t.Uptime()),
	}
}

func bar(used, all int64) string {
	const width = 8
	if all == 0 {
		return "-"
	}
	filled := int(min(max(width*used/all, 0), width))
	return fmt.Sprintf("%s%s %d%%", strings.Repeat("█", filled), strings.Repeat("░", width-filled), 100*used/all)
}

// A board is what the dashboard shows. It is safe for concurrent use.
type board struct {
	mu       sync.Mutex
	tiles    []tile
	selected int
}

func (b *board) add(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tiles = append(b.tiles, tile{Row: nodestatus.Row{Name: name, State: "connecting"}})
}

func (b *board) remove(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tiles = slices.DeleteFunc(b.tiles, func(t tile) bool { return t.Name == name })
}

// update replaces a node's tile, unless the node has been removed.
func (b *board) update(fresh tile) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.tiles, func(t tile) bool { return t.Name == fresh.Name }); i >= 0 {
		b.tiles[i] = fresh
	}
}

func (b *board) moveSelection(by int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.selected += by
}

// lines shows at most so many nodes, among them the selected one. Nothing in them is a control character.
func (b *board) lines(most int, now time.Time) []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.selected = max(min(b.selected, len(b.tiles)-1), 0)
	ready := 0
	for _, t := range b.tiles {
		if t.State == nodestatus.Ready {
			ready++
		}
	}
	var text strings.Builder // which never fails to be written
	fmt.Fprintf(&text, "Keelson: %d of %d nodes are ready, at %s\n\n", ready, len(b.tiles), now.Format(time.TimeOnly))
	first := max(b.selected-most+1, 0)
	_ = ui.WriteTable(&text, tileHeader, b.tiles[first:min(first+most, len(b.tiles))])
	selected := b.tiles[b.selected]
	heading := "Services of " + selected.Name + " " + strings.Join(selected.Addresses, " ")
	fmt.Fprintf(&text, "\n%s\n", printable.Line(heading))
	_ = ui.WriteTable(&text, servicelist.Header, byUrgency(selected.services))
	return strings.Split(strings.TrimSuffix(text.String(), "\n"), "\n")
}

// byUrgency puts what does not work first, and then what changed last. It leaves out what is off.
func byUrgency(services []servicelist.Service) []servicelist.Service {
	rank := func(s servicelist.Service) int {
		if s.Cause != "" {
			return 0
		}
		return 1
	}
	services = slices.DeleteFunc(slices.Clone(services), func(s servicelist.Service) bool { return s.State == "off" })
	slices.SortStableFunc(services, func(a, b servicelist.Service) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), b.Since.Compare(a.Since))
	})
	return services
}
