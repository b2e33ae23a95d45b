// Package boottime works out where the time of a node's boot went: which service waited for which, and which chain of
// waits is the critical path.
package boottime

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
)

// Header names the cells of a [Step].
const Header = "SERVICE AFTER BEGAN READY TOOK TIMELINE"

// barWidth is how many columns stand for the whole boot.
const barWidth = 40

// A Step is one service's part in the boot. Times are seconds from the kernel's start, and 0 for what has not happened.
type Step struct {
	Name string `json:"name"`
	// After is the last service that it had to wait for, and Began is when that wait ended.
	After    string  `json:"after"`
	Began    float64 `json:"began"`
	Ready    float64 `json:"ready"`
	Critical bool    `json:"critical"`

	// end is when the last service became ready.
	end float64
}

// Cells returns the step's line of a table, which ends in a bar.
func (s Step) Cells() []string {
	if s.Ready == 0 {
		return []string{s.Name, "-", "-", "-", "-", "not ready yet"}
	}
	seconds := func(t float64) string { return fmt.Sprintf("%.2f", t) }
	return []string{s.Name, ui.OrDash(s.After), seconds(s.Began), seconds(s.Ready), seconds(s.Ready - s.Began), s.bar()}
}

func (s Step) bar() string {
	symbol := "-"
	if s.Critical {
		symbol = "#"
	}
	from, to := int(barWidth*s.Began/s.end), int(barWidth*s.Ready/s.end)
	return strings.Repeat(".", from) + strings.Repeat(symbol, max(to-from, 1))
}

// Timeline returns the steps of the selected node's boot, in the order in which they ended.
func Timeline(ctx context.Context, cluster conn.Cluster) ([]Step, error) {
	var services []*nodev1.Service
	err := cluster.OnNode(ctx, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		reply, err := s.ListServices(ctx, &nodev1.ListServicesRequest{})
		services = reply.GetServices()
		return err
	}))
	return timeline(services), err
}

// timeline takes services with their providers first.
func timeline(services []*nodev1.Service) []Step {
	var steps []Step
	var last Step
	byName := map[string]Step{}
	for _, service := range services {
		if service.GetState() == "off" {
			continue
		}
		step := stepOf(service, byName)
		if step.Ready >= last.Ready {
			last = step
		}
		byName[step.Name] = step
		steps = append(steps, step)
	}
	critical := map[string]bool{}
	for name := last.Name; name != "" && !critical[name]; name = byName[name].After {
		critical[name] = true
	}
	for i := range steps {
		steps[i].Critical = critical[steps[i].Name]
		steps[i].end = last.Ready
	}
	never := last.Ready + 1
	slices.SortStableFunc(
		steps,
		func(a, b Step) int { return cmp.Compare(cmp.Or(a.Ready, never), cmp.Or(b.Ready, never)) },
	)
	return steps
}

// stepOf finds the provider that a service waited for longest.
func stepOf(service *nodev1.Service, providers map[string]Step) Step {
	step := Step{Name: service.GetName(), Ready: service.GetFirstReady().AsDuration().Seconds()}
	waitEnded := 0.0
	for _, name := range slices.Concat(service.GetNeeds(), service.GetWatches()) {
		// A watched service that became ready later was not waited for.
		if ready := providers[name].Ready; ready > waitEnded && ready <= step.Ready {
			step.After, waitEnded = name, ready
		}
	}
	step.Began = max(service.GetFirstStarted().AsDuration().Seconds(), waitEnded)
	return step
}
