package dns

import (
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	"k8s.io/utils/lru"
)

// The cache holds replies as they are sent, so these bound its memory.
const (
	maxCached     = 10000
	maxCachedSize = 2048
)

// A replyCache holds name servers' replies. When it is full, the one that has gone unused for longest makes room.
type replyCache struct {
	entries *lru.Cache
	metrics metrics
}

type cacheKey struct {
	name              string
	kind, class       uint16
	dnssec, unchecked bool
}

type cacheEntry struct {
	packed []byte
	ttl    uint32
	stored time.Time
}

func newReplyCache(m metrics) *replyCache {
	m.cacheEntries.Set(0)
	return &replyCache{entries: lru.New(maxCached), metrics: m}
}

func keyOf(r request) cacheKey {
	return cacheKey{strings.ToLower(r.name), r.kind, r.class, r.dnssec, r.unchecked}
}

// get returns a copy of the reply with the TTL that is left, or nil.
func (c *replyCache) get(r request) *dns.Msg {
	c.metrics.cacheRequests.Inc()
	found, _ := c.entries.Get(keyOf(r))
	entry, ok := found.(cacheEntry)
	age, reply := time.Since(entry.stored)/time.Second, new(dns.Msg)
	if !ok || age >= time.Duration(entry.ttl) || reply.Unpack(entry.packed) != nil {
		c.metrics.cacheMisses.Inc()
		return nil
	}
	c.metrics.countHit(reply)
	setTTL(reply, entry.ttl-uint32(age))
	// CoreDNS sets this too, for old resolvers that take a reply with neither this nor recursion for a referral.
	reply.Authoritative = true
	return reply
}

func (c *replyCache) put(r request, reply *dns.Msg) {
	if !isCacheable(reply) {
		return
	}
	reply.Compress = true
	packed, err := reply.Pack()
	if err != nil || len(packed) > maxCachedSize {
		return
	}
	// The packed reply lies in a buffer that was made for its size without compression.
	c.entries.Add(keyOf(r), cacheEntry{packed: slices.Clone(packed), ttl: lifetime(reply), stored: time.Now()})
	c.metrics.cacheEntries.Set(float64(c.entries.Len()))
}

// isCacheable follows RFC 2308: a denial needs an SOA record, and a server's failure may be kept for a moment.
func isCacheable(reply *dns.Msg) bool {
	switch reply.Rcode {
	case dns.RcodeSuccess, dns.RcodeServerFailure:
		return !reply.Truncated
	case dns.RcodeNameError:
		return !reply.Truncated && len(reply.Answer) == 0 && holds(reply.Ns, dns.TypeSOA)
	}
	return false
}
