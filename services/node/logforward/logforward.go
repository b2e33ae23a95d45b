// Package logforward copies the node's logs to collectors, by syslog or OTLP.
//
// While a collector is away, lines wait in the node's memory for as long as that keeps them. That is a warning and no
// failure, so a collector can never take a node's readiness.
package logforward

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Name is the name of the service. Its detail says what is wrong, if anything is.
const Name = "log-forwarding"

const (
	batchSize = 200
	// timeout bounds the sending of one batch.
	timeout = 15 * time.Second
	// gatherFor is how long a new line waits for others to be sent with it.
	gatherFor = time.Second
)

// A sink sends entries of one log to a collector. After an error they are sent again.
type sink interface {
	send(ctx context.Context, log string, entries []logs.Entry) error
	close()
}

// positions has, by the name of each log, how much of it a collector has taken.
type positions map[string]int

// Service returns the service. A change of the collectors restarts it, and it goes on where it left off.
func Service(
	store *logs.Store,
	self *graph.Value[*identity.Identity],
	collectors *graph.Value[config.Logs],
) graph.Service {
	sentBySyslog, sentByOTLP := positions{}, positions{}
	run := func(ctx context.Context) error {
		c, node := collectors.Get(ctx), self.Get(ctx).Name
		trust := pki.Outside(c.Authorities)
		var forwarders []*forwarder
		if c.Syslog != "" {
			forwarders = append(forwarders, newForwarder(store, newSyslog(c, node, trust), sentBySyslog))
		}
		if c.OTLP != "" {
			forwarders = append(forwarders, newForwarder(store, newOTLP(c, node, trust), sentByOTLP))
		}
		runAll(ctx, forwarders)
		return nil
	}
	return graph.Service{
		Name:        Name,
		Description: "Copies the node's logs to syslog and OTLP collectors",
		Needs:       graph.Keys(self, collectors),
		Run:         run,
	}
}

func runAll(ctx context.Context, forwarders []*forwarder) {
	shown := &failures{texts: map[*forwarder]string{}}
	var running sync.WaitGroup
	for _, f := range forwarders {
		f.failures = shown
		running.Go(func() { f.run(ctx) })
	}
	graph.Ready(ctx)
	running.Wait()
}

// failures shows the present failure of each forwarder as the service's detail.
type failures struct {
	mu    sync.Mutex
	texts map[*forwarder]string
}

func (s *failures) set(ctx context.Context, f *forwarder, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		delete(s.texts, f)
	} else {
		s.texts[f] = err.Error()
	}
	graph.Describe(ctx, strings.Join(slices.Sorted(maps.Values(s.texts)), "; "))
}

// A forwarder copies all logs to one sink.
type forwarder struct {
	store    *logs.Store
	sink     sink
	sent     positions
	failures *failures
	backoff  retry.Backoff
	// caughtUp and failed say how the last step ended. Before the first, neither is set.
	caughtUp, failed bool
}

func newForwarder(store *logs.Store, to sink, sent positions) *forwarder {
	backoff := retry.Backoff{First: 2 * time.Second, Max: 30 * time.Second}
	return &forwarder{store: store, sink: to, sent: sent, backoff: backoff}
}

func (f *forwarder) run(ctx context.Context) {
	defer f.sink.close()
	_ = reconcile.Loop{Inputs: reconcile.On(f.store), Step: f.step}.Run(ctx) // no step returns an error
}

func (f *forwarder) step(ctx context.Context) (reconcile.Next, error) {
	if f.caughtUp && !retry.Sleep(ctx, gatherFor) {
		return reconcile.Done(), nil
	}
	err := f.sendNew(ctx)
	if err != nil || f.failed {
		f.failures.set(ctx, f, err)
	}
	f.caughtUp, f.failed = err == nil, err != nil
	if f.failed {
		return reconcile.After(f.backoff.Next()), nil
	}
	f.backoff.Reset()
	return reconcile.OnChange(), nil
}

// sendNew sends what each log has gained, up to the first failure.
func (f *forwarder) sendNew(ctx context.Context) error {
	for _, name := range f.store.Names() {
		entries, next := f.store.Read(name, f.sent[name])
		f.sent[name] = next - len(entries) // the store may have dropped lines that were never sent
		for batch := range slices.Chunk(entries, batchSize) {
			if err := f.sendBatch(ctx, name, batch); err != nil {
				return err
			}
			f.sent[name] += len(batch)
		}
	}
	return nil
}

func (f *forwarder) sendBatch(ctx context.Context, log string, batch []logs.Entry) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return f.sink.send(ctx, log, batch)
}
