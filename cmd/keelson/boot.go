package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// A bootRow is one service's part in the boot. Times are seconds from the
// kernel's start, and 0 for what has not happened.
type bootRow struct {
	Name string `json:"name"`
	// After is the last service that it had to wait for, and Began is when that wait ended.
	After    string  `json:"after"`
	Began    float64 `json:"began"`
	Ready    float64 `json:"ready"`
	Critical bool    `json:"critical"`

	end float64 // of the whole boot
}

func (r bootRow) cells() []string {
	if r.Ready == 0 {
		return []string{r.Name, "-", "-", "-", "-", "not ready yet"}
	}
	const width = 40
	from, mark := int(width*r.Began/r.end), "-"
	if r.Critical {
		mark = "#"
	}
	bar := strings.Repeat(".", from) + strings.Repeat(mark, max(int(width*r.Ready/r.end)-from, 1))
	return []string{
		r.Name,
		cmp.Or(r.After, "-"),
		fmt.Sprintf("%.2f", r.Began),
		fmt.Sprintf("%.2f", r.Ready),
		fmt.Sprintf("%.2f", r.Ready-r.Began),
		bar,
	}
}

func (c *cli) boot() *cobra.Command {
	return report(
		"boot",
		"Show this boot's timeline, in seconds; # marks its critical path",
		"SERVICE AFTER BEGAN READY TOOK TIMELINE",
		func(ctx context.Context, _ []string) (rows []bootRow, err error) {
			err = c.onNode(ctx, bounded(func(ctx context.Context, s *session) error {
				reply, err := s.ListServices(ctx, &nodev1.ListServicesRequest{})
				rows = timeline(reply.GetServices())
				return err
			}))
			return rows, err
		},
	)
}

// timeline takes services with their providers first.
func timeline(services []*nodev1.Service) (rows []bootRow) {
	index, last := map[string]int{}, bootRow{}
	for i, s := range slices.DeleteFunc(services, func(s *nodev1.Service) bool { return s.GetState() == "off" }) {
		row := bootRow{
			Name:  s.GetName(),
			Began: s.GetFirstStarted().AsDuration().Seconds(),
			Ready: s.GetFirstReady().AsDuration().Seconds(),
		}
		latest := 0.0
		for _, name := range slices.Concat(s.GetNeeds(), s.GetWatches()) {
			// A watched service that came later was not waited for.
			if j, ok := index[name]; ok && rows[j].Ready > latest && rows[j].Ready <= row.Ready {
				row.After, latest = name, rows[j].Ready
			}
		}
		if row.Began = max(row.Began, latest); row.Ready >= last.Ready {
			last = row
		}
		index[row.Name], rows = i, append(rows, row)
	}
	for name := last.Name; name != ""; name = rows[index[name]].After {
		rows[index[name]].Critical = true
	}
	for i := range rows {
		rows[i].end = last.Ready
	}
	slices.SortStableFunc(rows, func(a, b bootRow) int {
		return cmp.Compare(cmp.Or(a.Ready, last.Ready+1), cmp.Or(b.Ready, last.Ready+1))
	})
	return rows
}
