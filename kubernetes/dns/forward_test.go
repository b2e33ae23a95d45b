package dns

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// An upstream gives one address for every name. The first label of a name can ask for something else.
type upstream struct {
	address string
	// asked counts the queries for addresses, also while it is silent.
	asked  atomic.Int32
	silent atomic.Bool
}

func newUpstream(t *testing.T, answer string) *upstream {
	u := &upstream{}
	u.address = serve(t, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		name, reply := query.Question[0].Name, new(dns.Msg).SetReply(query)
		if query.Question[0].Qtype == dns.TypeA {
			u.asked.Add(1)
			reply.Answer = []dns.RR{addressRecord(name, netip.MustParseAddr(answer))}
			reply.Answer[0].Header().Ttl = 3600
		}
		switch first, _, _ := strings.Cut(name, "."); first {
		case "refused-by-" + strings.ReplaceAll(answer, ".", "-"):
			reply.Rcode, reply.Answer = dns.RcodeRefused, nil
		case "absent":
			reply.Rcode, reply.Answer, reply.Ns = dns.RcodeNameError, nil, []dns.RR{soaRecord("example.", 1)}
		case "unproven":
			reply.Rcode, reply.Answer = dns.RcodeNameError, nil
		case "cut":
			reply.Truncated = true
		case "muddled":
			reply.Question[0].Name = "other.example."
		}
		if !u.silent.Load() {
			_ = w.WriteMsg(reply)
		}
	}))
	return u
}

func TestOnlyWholeAndProvenRepliesAreCached(t *testing.T) {
	for name, c := range map[string]struct {
		want  string
		asked int32
	}{
		"www":      {"NOERROR 203.0.113.1", 1},
		"absent":   {"NXDOMAIN", 1},
		"unproven": {"NXDOMAIN", 2},
		"cut":      {"NOERROR 203.0.113.1", 2},
		"muddled":  {"SERVFAIL", 2},
	} {
		u := newUpstream(t, "203.0.113.1")
		address := serve(t, testServer(u.address))
		for _, domain := range []string{".example.", ".EXAMPLE."} {
			expectAnswers(t, address, map[string]string{"A " + name + domain: c.want})
		}
		if got := u.asked.Load(); got != c.asked {
			t.Errorf("%s: the name server was asked %d times, and not %d", name, got, c.asked)
		}
	}
}

func replyFor(r request, addresses int, ttl uint32) *dns.Msg {
	reply := new(dns.Msg).SetReply(queryFor(r))
	for range addresses {
		reply.Answer = append(reply.Answer, addressRecord(r.name, ownAddress))
	}
	setTTL(reply, ttl)
	return reply
}

func TestACachedReplyCountsDownFromAtMostThirtySeconds(t *testing.T) {
	for given, kept := range map[uint32]uint32{0: minTTL, 12: 12, 3600: maxTTL} {
		synctest.Test(t, func(t *testing.T) {
			c, r := newReplyCache(newMetrics()), requestOf(queryOf("A www.example."), "udp")
			c.put(r, replyFor(r, 1, given))
			for left := kept; left > 0; left-- {
				if reply := c.get(r); reply == nil || reply.Answer[0].Header().Ttl != left {
					t.Fatalf("%d of %d seconds should be left of %v", left, given, reply)
				}
				time.Sleep(time.Second)
			}
			if reply := c.get(r); reply != nil {
				t.Errorf("after %d seconds it still has %v", kept, reply)
			}
		})
	}
}

func TestTheCacheIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newReplyCache(newMetrics())
		named := func(i int) request { return requestOf(queryOf(fmt.Sprintf("A host%d.example.", i)), "udp") }
		for i := range maxCached + 1 {
			c.put(named(i), replyFor(named(i), 1, maxTTL))
			c.get(named(0))
		}
		c.put(named(-1), replyFor(named(-1), maxCachedSize/16, maxTTL))
		signed := named(0)
		signed.dnssec = true
		if c.entries.Len() != maxCached || c.get(named(0)) == nil || c.get(named(1)) != nil {
			t.Errorf("it has %d entries, or has dropped the wrong one", c.entries.Len())
		}
		if c.get(named(-1)) != nil || c.get(signed) != nil {
			t.Error("it has kept a large reply, or gives one without signatures to a client that wants them")
		}
	})
}

func TestADeadServerIsLeftOutUntilItAnswersAgain(t *testing.T) {
	first, second := newUpstream(t, "203.0.113.1"), newUpstream(t, "203.0.113.2")
	s, count := testServer(first.address, second.address), 0
	ask := func(want string) error {
		count++
		if got := summary(s.respond(queryOf(fmt.Sprintf("A host%d.example.", count)), "udp")); got != want {
			return fmt.Errorf("got %s, want %s", got, want)
		}
		return nil
	}
	first.silent.Store(true)
	if err := ask("NOERROR 203.0.113.2"); err != nil {
		t.Errorf("the query that finds the first server dead: %v", err)
	}
	graphtest.Eventually(t, time.Minute, func() error {
		if !s.forwarder.health.isDead(first.address) {
			return fmt.Errorf("%s passes for alive", first.address)
		}
		return nil
	})
	if err := ask("NOERROR 203.0.113.2"); err != nil || first.asked.Load() != 1 {
		t.Errorf("the dead server was asked %d times: %v", first.asked.Load(), err)
	}
	first.silent.Store(false)
	graphtest.Eventually(t, time.Minute, func() error { return ask("NOERROR 203.0.113.1") })
}

func TestAServerThatWasFoundDeadIsStillAskedIfThereIsNoOther(t *testing.T) {
	only := newUpstream(t, "203.0.113.1")
	s := testServer(only.address)
	only.silent.Store(true)
	if _, dead := s.forwarder.probe(s.routes()); !slices.Equal(dead, []string{only.address}) {
		t.Errorf("the dead servers are %v", dead)
	}
	only.silent.Store(false)
	expectAnswers(t, serve(t, s), map[string]string{"A www.example.": "NOERROR 203.0.113.1"})
}

func TestARefusalGoesToTheNextServer(t *testing.T) {
	s := testServer(newUpstream(t, "203.0.113.1").address, newUpstream(t, "203.0.113.2").address)
	expectAnswers(t, serve(t, s), map[string]string{"A refused-by-203-0-113-1.example.": "NOERROR 203.0.113.2"})
}

func TestQueriesBeyondTheLimitAreRefusedButTheClustersAreAnswered(t *testing.T) {
	s := testServer(newUpstream(t, "203.0.113.1").address)
	s.directory.Store(exampleDirectory())
	address := serve(t, s)
	s.forwarder.inFlight.Add(maxForwards)
	expectAnswers(t, address, map[string]string{
		"A www.example.":                "REFUSED",
		"A web.shop.svc.cluster.local.": "NOERROR 10.96.0.7",
	})
	s.forwarder.inFlight.Add(-1)
	expectAnswers(t, address, map[string]string{"A www.example.": "NOERROR 203.0.113.1"})
}

func TestAServerThatForwardsBackIsLeftOutForThatDomain(t *testing.T) {
	honest, s := newUpstream(t, "203.0.113.1"), testServer()
	address := serve(t, s)
	// It sends one domain back, and answers for others.
	other := testServer(newUpstream(t, "203.0.113.2").address)
	other.configure(nodeconfig.DNS{StubDomains: map[string][]string{"back.example": {address}}})
	servers := []string{serve(t, other), honest.address}
	s.configure(nodeconfig.DNS{StubDomains: map[string][]string{"back.example": servers, "on.example": servers}})
	if looped, _ := s.forwarder.probe(s.routes()); !slices.Equal(looped, servers[:1]) {
		t.Fatalf("the loops are %v, and should be %v", looped, servers[:1])
	}
	if left := s.forwarder.loops.without(route{"back.example.", servers}); !slices.Equal(left, servers[1:]) {
		t.Fatalf("it would ask %v", left)
	}
	expectAnswers(t, address, map[string]string{
		"A www.back.example.": "NOERROR 203.0.113.1",
		"A www.on.example.":   "NOERROR 203.0.113.2",
	})

	other.configure(nodeconfig.DNS{})
	if looped, _ := s.forwarder.probe(s.routes()); len(looped) > 0 {
		t.Errorf("the loop through %v is gone", looped)
	}
	expectAnswers(t, address, map[string]string{"A new.back.example.": "NOERROR 203.0.113.2"})
}

func TestStubDomainsAndStaticHostsHoldFromTheNextQuery(t *testing.T) {
	s := testServer(newUpstream(t, "203.0.113.1").address)
	s.directory.Store(exampleDirectory())
	address := serve(t, s)
	expectAnswers(t, address, map[string]string{"A www.corp.example.": "NOERROR 203.0.113.1"})
	corp := []string{newUpstream(t, "203.0.113.2").address}
	s.configure(nodeconfig.DNS{
		StubDomains: map[string][]string{
			"corp.example":     corp,
			"local":            corp,
			"10.in-addr.arpa":  corp,
			"lab.corp.example": {newUpstream(t, "203.0.113.3").address},
		},
		StaticHosts: map[string][]netip.Addr{"mail.example": {netip.MustParseAddr("192.0.2.9")}},
	})
	expectAnswers(t, address, map[string]string{
		"A www.corp.example.":            "NOERROR 203.0.113.2",
		"A CORP.example.":                "NOERROR 203.0.113.2",
		"A www.lab.corp.example.":        "NOERROR 203.0.113.3",
		"A notcorp.example.":             "NOERROR 203.0.113.1",
		"A web.shop.svc.cluster.local.":  "NOERROR 10.96.0.7",
		"PTR 7.0.96.10.in-addr.arpa.":    "NOERROR web.shop.svc.cluster.local.",
		"A Mail.example.":                "NOERROR 192.0.2.9",
		"AAAA mail.example.":             "NOERROR",
		"A www.mail.example.":            "NOERROR 203.0.113.1",
		"PTR 9.2.0.192.in-addr.arpa.":    "NOERROR mail.example.",
		"A mail.shop.svc.cluster.local.": "NOERROR 192.0.2.9 mail.example.",
	})
}
