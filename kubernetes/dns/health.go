package dns

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// checkTimeout is how long a server has to show that it is alive.
	checkTimeout = 2 * time.Second
	// recheckAfter is the least time between the starts of two checks of a server that queries cause.
	recheckAfter = 500 * time.Millisecond
)

// health knows which name servers are dead. A query that fails is no proof, since the name's own servers may be at
// fault, so it only causes a check. Queries also cause the checks of a dead server, so an idle node makes none of them.
type health struct {
	metrics metrics

	mu      sync.Mutex
	dead    map[string]bool
	checked map[string]time.Time
	heard   map[string]time.Time
}

func newHealth(m metrics) *health {
	return &health{metrics: m, dead: map[string]bool{}, checked: map[string]time.Time{}, heard: map[string]time.Time{}}
}

// pick returns the servers to ask, and how long to wait for each. The dead are asked only if there are no others.
func (h *health) pick(servers []string) ([]string, time.Duration) {
	var alive []string
	for _, server := range servers {
		if h.isDead(server) {
			h.doubt(server)
		} else {
			alive = append(alive, server)
		}
	}
	if len(alive) == 0 {
		return servers, checkTimeout
	}
	return alive, forwardTimeout
}

func (h *health) isDead(server string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.dead[server]
}

// noteAlive is for any reply of a server.
func (h *health) noteAlive(server string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.heard[server] = time.Now()
	delete(h.dead, server)
}

// doubt has a server checked in the background, unless that has just been done.
func (h *health) doubt(server string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.checked[server]) >= recheckAfter {
		h.checked[server] = time.Now()
		go h.check(server)
	}
}

// check asks what a server can answer, or refuse, without asking another.
func (h *health) check(server string) {
	query := new(dns.Msg).SetQuestion(".", dns.TypeNS)
	query.RecursionDesired = false
	began, client := time.Now(), dns.Client{Timeout: checkTimeout}
	if reply, _, _ := client.Exchange(query, server); reply != nil { // Even one that cannot be read is a sign of life.
		h.noteAlive(server)
		return
	}
	h.metrics.failedChecks.WithLabelValues(server).Inc()
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.heard[server].Before(began) {
		h.dead[server] = true
	}
}

// checkAll checks the servers that are in use, and forgets all others. It returns the dead ones.
func (h *health) checkAll(servers []string) []string {
	var checks sync.WaitGroup
	for _, server := range servers {
		checks.Go(func() { h.check(server) })
	}
	checks.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	isGone := func(server string, _ time.Time) bool { return !slices.Contains(servers, server) }
	maps.DeleteFunc(h.checked, isGone)
	maps.DeleteFunc(h.heard, isGone)
	maps.DeleteFunc(h.dead, func(server string, _ bool) bool { return !slices.Contains(servers, server) })
	return slices.Sorted(maps.Keys(h.dead))
}
