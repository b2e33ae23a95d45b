package dns

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	maxForwards = 1000 // at once
	// patience is how long a name server has before the next one is asked too.
	patience = 500 * time.Millisecond
	// forwardTimeout is less than the five seconds after which a resolver asks again.
	forwardTimeout = 4 * time.Second
)

// A forwarder asks other name servers.
type forwarder struct {
	health   *health
	loops    loops
	inFlight atomic.Int32
	metrics  metrics
}

func newForwarder(m metrics) *forwarder { return &forwarder{health: newHealth(m), metrics: m} }

// forward asks a route's servers in their order, and returns the first reply that is not a failure or a refusal. If
// there is none it returns the last reply, or nil.
func (f *forwarder) forward(r request, to route) *dns.Msg {
	servers, timeout := f.health.pick(f.loops.without(to))
	replies := make(chan *dns.Msg, len(servers))
	var last *dns.Msg
	for asked, ended := 0, 0; ended < len(servers); {
		var overdue <-chan time.Time
		if asked < len(servers) {
			server := servers[asked]
			go func() { replies <- f.exchange(r, server, timeout) }()
			asked++
			overdue = time.After(patience)
		}
		select {
		case <-overdue:
		case reply := <-replies:
			if reply != nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
				return reply
			}
			last = cmp.Or(reply, last)
			ended++
		}
	}
	return last
}

// exchange returns a server's reply without its OPT record, or nil if it gives none to this question.
func (f *forwarder) exchange(r request, server string, timeout time.Duration) *dns.Msg {
	defer f.inFlight.Add(-1)
	if f.inFlight.Add(1) > maxForwards {
		f.metrics.rejected.Inc()
		return failure(dns.RcodeRefused)
	}
	doubt := time.AfterFunc(patience, func() { f.health.doubt(server) })
	defer doubt.Stop()
	// Some servers send more than 512 bytes to a client without EDNS.
	client := dns.Client{Net: r.network, Timeout: timeout, UDPSize: dns.DefaultMsgSize}
	reply, took, err := client.Exchange(queryFor(r), server)
	if err != nil {
		f.health.doubt(server)
		return nil
	}
	f.health.noteAlive(server)
	f.metrics.countForward(server, reply, took)
	// An extended code is about our EDNS, and not about the name.
	if !answers(reply, r) || reply.Rcode > 0xF {
		return nil
	}
	reply.Extra = slices.DeleteFunc(reply.Extra, func(r dns.RR) bool { return r.Header().Rrtype == dns.TypeOPT })
	return reply
}

// queryFor passes on neither the client's ID nor its options, since the reply goes into a cache that all pods share.
func queryFor(r request) *dns.Msg {
	query := new(dns.Msg).SetQuestion(r.name, r.kind)
	query.Question[0].Qclass = r.class
	query.AuthenticatedData, query.CheckingDisabled = true, r.unchecked
	if r.size > 0 {
		query.SetEdns0(min(r.size, dns.DefaultMsgSize), r.dnssec)
	}
	return query
}

func answers(reply *dns.Msg, r request) bool {
	if len(reply.Question) == 0 { // That is how a server that knows no EDNS may say so.
		return reply.Response && reply.Rcode == dns.RcodeFormatError
	}
	question := reply.Question[0]
	return reply.Response && question.Qtype == r.kind && strings.EqualFold(question.Name, r.name)
}

// probe tries every server of the routes, all at once. It returns those that forward back here, and the dead ones.
func (f *forwarder) probe(routes []route) (looped, dead []string) {
	var servers []string
	for _, r := range routes {
		servers = append(servers, r.servers...)
	}
	var both sync.WaitGroup
	both.Go(func() { looped = f.loops.find(routes) })
	both.Go(func() { dead = f.health.checkAll(unique(servers)) })
	both.Wait()
	return looped, dead
}
