package dns

import (
	"crypto/rand"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// A hop is one server of a route. A server may send one domain back here, and answer for another.
type hop struct{ domain, server string }

// loops knows which name servers forward to this one. Each is sent a name that
// nobody else would ask for, to see whether it comes back.
type loops struct {
	// finding allows one search at a time, so that the last to begin has the last word.
	finding sync.Mutex

	mu sync.Mutex
	// probes are the latest search's, by name, and back has those that have come back.
	probes map[string]hop
	back   map[hop]bool
	// looped is what the search before it found, which holds until the latest has ended.
	looped map[hop]bool
}

// caught reports whether a name is that of a probe, and notes that it has come back.
func (l *loops) caught(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	h, ours := l.probes[strings.ToLower(name)]
	if ours {
		l.back[h] = true
	}
	return ours
}

// without returns the route's servers through which there is no loop.
func (l *loops) without(r route) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.servers), func(server string) bool {
		h := hop{domain: r.domain, server: server}
		return l.looped[h] || l.back[h]
	})
}

// find probes every server of the routes, and returns those that forward to this one.
func (l *loops) find(routes []route) (servers []string) {
	l.finding.Lock()
	defer l.finding.Unlock()
	probes := map[string]hop{}
	for _, r := range routes {
		for _, server := range r.servers {
			// The name is not under a reserved one, which a resolver would answer by itself.
			name := strings.ToLower(rand.Text()[:12] + "." + rand.Text()[:12] + "." + strings.TrimPrefix(r.domain, "."))
			probes[name] = hop{domain: r.domain, server: server}
		}
	}
	l.mu.Lock()
	l.looped, l.probes, l.back = l.back, probes, map[hop]bool{}
	l.mu.Unlock()

	var asked sync.WaitGroup
	for name, h := range probes {
		asked.Go(func() {
			client := dns.Client{Timeout: checkTimeout}
			_, _, _ = client.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeHINFO), h.server) // Any answer will do.
		})
	}
	asked.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	l.looped = nil
	for h := range l.back {
		servers = append(servers, h.server)
	}
	slices.Sort(servers)
	return slices.Compact(servers)
}
