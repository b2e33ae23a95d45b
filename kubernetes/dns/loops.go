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

func (l *loops) caught(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, ours := l.probes[name]
	if ours {
		l.probes[name] = true
	}
	return ours
}

func (l *loops) through(upstream string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Contains(l.looped, upstream)
}

func (s *server) findLoops() (looped []string) {
	l := &s.loops
	for _, upstream := range s.upstreams() {
		// Not under a reserved name, which a resolver would answer by itself.
		name := strings.ToLower(rand.Text()[:16] + "." + rand.Text()[:16] + ".")
		l.mu.Lock()
		l.probes = map[string]bool{name: false}
		l.mu.Unlock()
		_, _, _ = (&dns.Client{Timeout: forwardTimeout}).Exchange(
			new(dns.Msg).SetQuestion(name, dns.TypeHINFO),
			upstream,
		) // only its return matters
		l.mu.Lock()
		if l.probes[name] {
			looped = append(looped, upstream)
		}
		l.mu.Unlock()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.looped = looped
	return looped
}
