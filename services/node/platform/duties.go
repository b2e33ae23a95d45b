package platform

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/network/uplink"
)

// DutiesName is that of the service which runs the platform's duties. Its remark is a warning.
const DutiesName = "platform-duties"

// steadyAfter is how long a duty must run before its last failure is forgotten.
const steadyAfter = time.Minute

// Duties is the service "platform-duties".
type Duties struct {
	Tracker *Tracker
	// Node has the functions that act. Its Stop is called once, and its Accept only on a node that has an identity.
	Node Node

	Platform *graph.Value[config.Platform]
	Network  *graph.Value[uplink.Leases]
}

// Service returns the service. A duty that fails keeps no node from being ready. The service stops last, since a
// platform may press the power button just before it gives its notice.
func (d Duties) Service() graph.Service {
	return graph.Service{
		Name:        DutiesName,
		Description: "Does what the cloud expects, and heeds its notices",
		Needs:       graph.Keys(d.Platform),
		Watches:     graph.Keys(d.Network),
		Last:        true,
		Run:         d.run,
	}
}

func (d Duties) run(ctx context.Context) error {
	graph.Ready(ctx)
	if d.Tracker == nil {
		return nil
	}
	provider := d.Tracker.provider(d.Platform.Get(ctx))
	if provider == nil {
		return nil
	}
	if _, err := d.Network.Wait(ctx); err != nil {
		return err
	}
	node, failing := d.guardedNode(ctx), &failures{byDuty: map[string]string{}}
	var all sync.WaitGroup
	for _, duty := range provider.Duties() {
		all.Go(func() { d.perform(ctx, duty, node, failing) })
	}
	all.Wait()
	return nil
}

func (d Duties) guardedNode(ctx context.Context) Node {
	var once sync.Once
	return Node{
		Stop:  func(n Notice) { once.Do(func() { d.Node.Stop(n) }) },
		Limit: d.Node.Limit,
		// A controller that took its balancer's address before it had joined would ask itself to be let in.
		Accept: func(ranges []netip.Prefix) error {
			if _, err := d.Tracker.await(ctx, func(s shared) bool { return s.identified }); err != nil {
				return err
			}
			return d.Node.Accept(ranges)
		},
	}
}

// perform runs a duty until it is done. The delay stays short, since a notice may come during it.
func (d Duties) perform(ctx context.Context, duty Duty, node Node, failing *failures) {
	backoff := retry.Backoff{First: time.Second, Max: 8 * time.Second}
	for {
		steady := time.AfterFunc(steadyAfter, func() { failing.note(ctx, duty, nil) })
		err := graph.Catch(ctx, func() error { return duty.Run(ctx, d.Tracker.Machine, node) })
		if !steady.Stop() {
			backoff.Reset()
		}
		if ctx.Err() != nil {
			return
		}
		failing.note(ctx, duty, err)
		if err == nil {
			graph.Log(ctx).Info("done: " + duty.Name)
			return
		}
		if !backoff.Wait(ctx) {
			return
		}
	}
}

// failures make up the service's remark.
type failures struct {
	mu     sync.Mutex
	byDuty map[string]string
}

func (f *failures) note(ctx context.Context, duty Duty, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		delete(f.byDuty, duty.Name)
	} else {
		f.byDuty[duty.Name] = fmt.Sprintf("cannot %s: %s", duty.Name, plain(err))
	}
	graph.Describe(ctx, strings.Join(slices.Sorted(maps.Values(f.byDuty)), "; "))
}
