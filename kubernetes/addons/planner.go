package addons

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// catchUp is how long a plan waits for the keeper to get through the revision in force.
const catchUp = 8 * time.Second

// A planner tells what a change of add-ons would remove. It runs on every controller.
type planner struct {
	client client
	ledger *ledger
}

// serve answers PID 1 until the server is closed.
func (p planner) serve(ctx context.Context) (*http.Server, error) {
	if err := os.Remove(layout.AddonPlanSocket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", layout.AddonPlanSocket)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(layout.AddonPlanSocket, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	server := &http.Server{Handler: p, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // PID 1 tells the operator if nobody answers
	return server, nil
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
	var inv *inventory
	began := time.Now()
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (_ bool, err error) {
		if inv, err = p.ledger.load(ctx); err != nil {
			return false, err
		}
		// What the keeper creates after this is in no plan, and so is released.
		return proposal.Base == 0 || inv.revision == proposal.Base || time.Since(began) > catchUp, nil
	})
	if err != nil {
		return nil, err
	}
	fates, err := p.client.fates(ctx, inv, read(proposal.Addons))
	if err != nil {
		return nil, err
	}
	var removals []kubelink.Removal
	for _, f := range fates {
		if f.live != nil || f.unknown != nil {
			removals = append(removals, f.Removal)
		}
	}
	return removals, nil
}
