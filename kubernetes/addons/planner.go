package addons

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// catchUp is how long a plan waits for the applier to get through the revision in force.
const catchUp = 8 * time.Second

// A planner tells what a change of add-ons would remove. It runs on every controller.
type planner struct {
	client client
	store  *store
}

func (p planner) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var proposal kubelink.Proposal
	if err := json.NewDecoder(request.Body).Decode(&proposal); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	removals, err := p.plan(request.Context(), proposal)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_ = json.NewEncoder(w).Encode(removals) // it fails only if PID 1 has hung up
}

func (p planner) plan(ctx context.Context, proposal kubelink.Proposal) ([]kubelink.Removal, error) {
	inv, err := p.awaitInventory(ctx, proposal.Base)
	if err != nil {
		return nil, err
	}
	decided, err := p.client.removals(ctx, inv, proposal.Addons)
	if err != nil {
		return nil, err
	}
	var removals []kubelink.Removal
	for _, rm := range decided {
		if rm.live != nil || rm.unknown != nil {
			removals = append(removals, rm.Removal)
		}
	}
	return removals, nil
}

// awaitInventory gives the applier a moment to get through the revision in force. What it creates after that moment is
// in no plan, and so is released if it is dropped.
func (p planner) awaitInventory(ctx context.Context, revision int64) (*inventory, error) {
	var inv *inventory
	for range retry.PollFor(ctx, 100*time.Millisecond, catchUp) {
		var err error
		inv, err = p.store.load(ctx)
		if err != nil {
			return nil, err
		}
		if revision == 0 || inv.revision == revision {
			return inv, nil
		}
	}
	return inv, ctx.Err()
}
