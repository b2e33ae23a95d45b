// Package logforward copies the node's logs to collectors.
//
// While one is away, lines wait in the node's memory, as far as that keeps them.
// That is a warning and no failure, so a collector can never take a node's readiness.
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
	"github.com/keelson-os/keelson/services/node/identity"
)

// Name is the service's. Its detail says what is wrong, if anything is.
const Name = "log-forwarding"

const (
	batchSize = 200
	timeout   = 15 * time.Second
)

// A sink takes one log's entries. After an error they are sent again.
type sink interface {
	send(ctx context.Context, log string, entries []logs.Entry) error
	close()
}

// Service returns the service.
func Service(
	store *logs.Store,
	self *graph.Value[*identity.Identity],
	collectors *graph.Value[config.Logs],
) graph.Service {
	sent := [2]map[string]int{{}, {}} // for each kind of sink, the position in each log
	return graph.Service{Name: Name, Needs: graph.Keys(self, collectors), Run: func(ctx context.Context) error {
		c, node := collectors.Get(ctx), self.Get(ctx).Name
		trust := pki.Outside(c.Authorities)
		var mu sync.Mutex
		var copying sync.WaitGroup
		troubles := map[string]bool{}
		start := func(s sink, positions map[string]int) {
			said := ""
			copying.Go(func() {
				copyTo(ctx, s, store, positions, func(err error) {
					mu.Lock()
					defer mu.Unlock()
					if delete(troubles, said); err != nil {
						said = err.Error()
						troubles[said] = true
					}
					graph.Describe(ctx, strings.Join(slices.Sorted(maps.Keys(troubles)), "; "))
				})
			})
		}
		if c.Syslog != "" {
			start(&syslog{url: c.Syslog, node: node, trust: trust}, sent[0])
		}
		if c.OTLP != "" {
			start(newOTLP(c, node, trust), sent[1])
		}
		graph.Ready(ctx)
		copying.Wait()
		return nil
	}}
}

func copyTo(ctx context.Context, s sink, store *logs.Store, positions map[string]int, report func(error)) {
	defer s.close()
	for failed, pause := false, time.Second; ctx.Err() == nil; graph.Sleep(ctx, pause) {
		changed := store.Changed()
		err := copyOnce(ctx, s, store, positions)
		if err != nil || failed {
			report(err)
		}
		if failed = err != nil; failed {
			pause = min(2*pause, 30*time.Second)
			continue
		}
		pause = time.Second
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func copyOnce(ctx context.Context, s sink, store *logs.Store, positions map[string]int) error {
	for _, name := range store.Names() {
		entries, next := store.Read(name, positions[name])
		positions[name] = next - len(entries)
		for batch := range slices.Chunk(entries, batchSize) {
			attempt, cancel := context.WithTimeout(ctx, timeout)
			err := s.send(attempt, name, batch)
			if cancel(); err != nil {
				return err
			}
			positions[name] += len(batch)
		}
	}
	return nil
}
