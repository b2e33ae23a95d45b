package platform

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/keelson-os/keelson/base/retry"
)

const (
	azureEventsPath = "scheduledevents?api-version=2020-07-01"
	// The first request turns scheduled events on, which can take two minutes. Later ones must not use up a notice.
	azureFirstPatience, azurePatience = 150 * time.Second, 5 * time.Second
	// azureTries is how many requests in a row may fail. Pods share IMDS's five requests a second with the node.
	azureTries = 10
	// azureLeastNotice is assumed of an event that is due.
	azureLeastNotice = 5 * time.Second
)

// An azureEvent is a scheduled event. A machine also sees those of the others in its scale set.
type azureEvent struct {
	EventID, EventType, EventStatus, EventSource, NotBefore string
	Resources                                               []string
}

// eventsInterval returns how often to ask for events, or 0 for never. IMDS has no request that waits for a change.
// Azure shuts every other machine down in order, through Hyper-V.
func (c azureCompute) eventsInterval() time.Duration {
	switch {
	case strings.EqualFold(c.Priority, "Spot"), strings.EqualFold(c.Priority, "Low"): // which gets 30 seconds' notice
		return time.Second
	case c.isInScaleSet(): // which gets at least 5 minutes', or none
		return 30 * time.Second
	default:
		return 0
	}
}

// azureWatchEvents stops the node when Azure is about to evict or delete the machine.
func azureWatchEvents(ctx context.Context, m Machine, node Node) error {
	vm, err := azureReadVM(ctx, m)
	if err != nil {
		return err
	}
	interval := vm.Compute.eventsInterval()
	if interval == 0 {
		return nil
	}
	w := azureWatcher{machine: m, name: vm.Compute.Name}
	for failures := 0; ; {
		notice, err := w.look(ctx)
		switch {
		case notice != nil:
			node.Stop(*notice)
			return nil
		case err == nil:
			failures = 0
		default:
			if failures++; failures == azureTries {
				return err
			}
		}
		if !retry.Sleep(ctx, interval) {
			return ctx.Err()
		}
	}
}

type azureWatcher struct {
	machine Machine
	name    string
	// past has the events that had started at the first answer, and is nil until then. An event stays listed for a
	// while, so one of those may have ended this machine's last boot.
	past map[string]bool
}

// look asks for the events once, and returns a notice or nil.
func (w *azureWatcher) look(ctx context.Context) (*Notice, error) {
	events, now, err := w.list(ctx)
	if err != nil {
		return nil, err
	}
	if w.past == nil {
		w.past = map[string]bool{}
		for _, e := range events {
			w.past[e.EventID] = e.EventStatus == "Started"
		}
	}
	events = slices.DeleteFunc(events, func(e azureEvent) bool {
		isOwn := slices.ContainsFunc(e.Resources, func(name string) bool { return strings.EqualFold(name, w.name) })
		return !isOwn || w.past[e.EventID]
	})
	for _, e := range events {
		if notice := e.notice(now); notice != nil {
			return notice, nil
		}
	}
	// Once a machine asks for events, Azure holds its owner's restarts for 15 minutes, unless it approves them. An
	// approval counts for all of an event's machines.
	for _, e := range events {
		if e.EventSource == "User" && e.EventStatus == "Scheduled" && len(e.Resources) == 1 {
			return nil, w.approve(ctx, e)
		}
	}
	return nil, nil
}

// list also returns the time by Azure's clock, since the node's may not be right yet.
func (w *azureWatcher) list(ctx context.Context) ([]azureEvent, time.Time, error) {
	limit := azurePatience
	if w.past == nil {
		limit = azureFirstPatience
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	body, header, err := w.machine.ask(ctx, azureRequest(azureEventsPath))
	if err != nil {
		return nil, time.Time{}, err
	}
	var answer struct{ Events []azureEvent }
	if err := json.Unmarshal(body, &answer); err != nil {
		return nil, time.Time{}, fmt.Errorf("read the scheduled events: %w", err)
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return answer.Events, now, nil
}

func (w *azureWatcher) approve(ctx context.Context, e azureEvent) error {
	body, err := json.Marshal(map[string][]map[string]string{"StartRequests": {{"EventId": e.EventID}}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, azurePatience)
	defer cancel()
	r := azureRequest(azureEventsPath)
	r.method, r.body = http.MethodPost, bytes.NewReader(body)
	r.header["Content-Type"] = "application/json"
	_, _, err = w.machine.ask(ctx, r)
	return err
}

// notice returns nil for an event that the machine outlives. A node that powered off for one would stay off.
func (e azureEvent) notice(now time.Time) *Notice {
	notice := &Notice{Within: azureLeastNotice}
	switch e.EventType {
	case "Preempt":
		notice.Why = "Azure is evicting this Spot machine"
	case "Terminate":
		notice.Why = "Azure is deleting this machine from its scale set"
	default:
		return nil
	}
	if due, err := http.ParseTime(e.NotBefore); err == nil { // it is empty once the event has started
		notice.Within = max(due.Sub(now), azureLeastNotice)
	}
	return notice
}
