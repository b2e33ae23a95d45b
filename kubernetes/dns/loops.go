package dns

import (
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const loopCheckEvery = time.Minute

// loops knows which upstreams forward to this server. Each is sent a name that
// nobody else would ask for, to see whether it comes back.
type loops struct {
	mu     sync.Mutex
	probes map[string]bool // by name: whether it came back
	looped []string
}

// caught reports whether a name is that of a probe, and notes that it has come back.
func (l *loops) caught(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, ours := l.probes[name]
	if ours {
		l.probes[name] = true
	}
	return ours
}

// through reports whether the last check found a loop through an upstream.
func (l *loops) through(upstream string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.looped, upstream)
}

// findLoops probes every upstream, and returns those that forward to this server.
func (s *server) findLoops() []string {
	var looped []string
	for _, upstream := range s.upstreams() {
		if s.loops.probe(upstream) {
			looped = append(looped, upstream)
		}
	}
	s.loops.mu.Lock()
	defer s.loops.mu.Unlock()
	s.loops.looped = looped
	return looped
}

// probe reports whether a query to an upstream comes back to this server.
func (l *loops) probe(upstream string) bool {
	// The name is not under a reserved one, which a resolver would answer by itself.
	name := strings.ToLower(rand.Text()[:16] + "." + rand.Text()[:16] + ".")
	l.mu.Lock()
	l.probes = map[string]bool{name: false}
	l.mu.Unlock()

	client := dns.Client{Timeout: forwardTimeout}
	_, _, _ = client.Exchange(new(dns.Msg).SetQuestion(name, dns.TypeHINFO), upstream) // The answer does not matter.

	l.mu.Lock()
	defer l.mu.Unlock()
	return l.probes[name]
}
