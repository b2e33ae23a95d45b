package dns

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

const (
	maxForwards    = 1000 // at once
	maxAliases     = 8    // in one chain of CNAMEs
	forwardTimeout = 2 * time.Second
)

// server answers for the cluster's zone and forwards the rest.
type server struct {
	// origin is the cluster's domain, with its last dot.
	origin string
	// clients are the only sources that are served, so that this is no open resolver.
	clients   []netip.Prefix
	upstreams func() []string
	zone      atomic.Pointer[zone] // nil until it is known
	forwards  atomic.Int32
	loops     loops
}

func (s *server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	network := w.RemoteAddr().Network()
	reply := new(dns.Msg).SetRcode(query, dns.RcodeRefused)
	if len(query.Question) == 1 && s.serves(w.RemoteAddr()) {
		reply = s.answer(query, network, maxAliases)
	}
	size := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil {
		size = int(options.UDPSize())
		if reply.IsEdns0() == nil {
			reply.SetEdns0(dns.DefaultMsgSize, false)
		}
	}
	if network == "tcp" {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // the client asks again
}

func (s *server) serves(remote net.Addr) bool {
	client, _ := netip.ParseAddrPort(remote.String()) // No prefix contains an invalid address.
	return slices.ContainsFunc(s.clients, func(p netip.Prefix) bool { return p.Contains(client.Addr().Unmap()) })
}

// answer follows at most so many aliases.
func (s *server) answer(query *dns.Msg, network string, aliases int) *dns.Msg {
	question := query.Question[0]
	name, z := strings.ToLower(question.Name), s.zone.Load()
	if s.loops.caught(name) {
		return new(dns.Msg).SetRcode(query, dns.RcodeRefused)
	}
	var records []dns.RR
	var exists bool
	if z != nil {
		records, exists = z.lookup(s.origin, name)
	}
	if !exists && !dns.IsSubDomain(s.origin, name) {
		return s.forward(query, network)
	}
	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative, reply.RecursionAvailable = true, true
	if z == nil || aliases == 0 {
		return reply.SetRcode(query, dns.RcodeServerFailure)
	}
	if !exists {
		reply.Rcode = dns.RcodeNameError
	}
	for _, r := range records {
		if alias, ok := r.(*dns.CNAME); ok && question.Qtype != dns.TypeCNAME {
			next := new(dns.Msg).SetQuestion(alias.Target, question.Qtype).SetEdns0(dns.DefaultMsgSize, false)
			target := s.answer(next, network, aliases-1)
			reply.Answer = append([]dns.RR{alias}, target.Answer...)
			return reply
		}
		if r.Header().Rrtype == question.Qtype {
			reply.Answer = append(reply.Answer, r)
		}
	}
	// Most clients take the first address, so this spreads their load.
	answers := reply.Answer
	rand.Shuffle(len(answers), func(i, j int) { answers[i], answers[j] = answers[j], answers[i] })
	if len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{soa(s.origin)}
	}
	return reply
}

// forward asks one upstream after another, until one gives an answer.
func (s *server) forward(query *dns.Msg, network string) *dns.Msg {
	inFlight := s.forwards.Add(1)
	defer s.forwards.Add(-1)
	if inFlight > maxForwards {
		return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	}
	client := dns.Client{Net: network, Timeout: forwardTimeout}
	for _, upstream := range slices.DeleteFunc(slices.Clone(s.upstreams()), s.loops.through) {
		reply, _, err := client.Exchange(query, upstream)
		if err == nil && reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			return reply
		}
	}
	return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
}
