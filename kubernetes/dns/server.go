package dns

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// server answers for the cluster's names and forwards the rest.
type server struct {
	// origin is the cluster's domain, with its last dot.
	origin string
	// own is the address in pods' resolv.conf.
	own netip.Addr
	// clients are the only sources that are served, so that this is no open resolver.
	clients     []netip.Prefix
	nameservers func() []string
	forwarder   *forwarder
	metrics     metrics

	directory atomic.Pointer[directory] // nil until it is known
	outside   atomic.Pointer[outside]
}

func newServer(origin string, own netip.Addr, clients []netip.Prefix, nameservers func() []string) *server {
	s := &server{origin: origin, own: own, clients: clients, nameservers: nameservers, metrics: newMetrics()}
	s.forwarder = newForwarder(s.metrics)
	s.configure(nodeconfig.DNS{})
	return s
}

// serve answers at two sockets until they are closed.
func (s *server) serve(udp net.PacketConn, tcp net.Listener) {
	const unlimited = -1
	for _, listener := range []*dns.Server{{PacketConn: udp}, {Listener: tcp, MaxTCPQueries: unlimited}} {
		listener.Handler = s
		go func() { _ = listener.ActivateAndServe() }()
	}
}

// A request is all of a query that its answer depends on.
type request struct {
	name string
	kind uint16
	// class matters only to other servers.
	class uint16
	// dnssec and unchecked are the bits DO and CD.
	dnssec, unchecked bool
	network           string
	// size is what the client takes over UDP, or 0 if it does not use EDNS.
	size uint16
	// aliases counts those that have been followed for the query.
	aliases *int
}

func requestOf(query *dns.Msg, network string) request {
	question := query.Question[0]
	r := request{name: question.Name, kind: question.Qtype, class: question.Qclass, network: network, aliases: new(0)}
	r.unchecked = query.CheckingDisabled
	if options := query.IsEdns0(); options != nil {
		r.dnssec, r.size = options.Do(), max(options.UDPSize(), dns.MinMsgSize)
	}
	return r
}

func (s *server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	began, network := time.Now(), w.RemoteAddr().Network()
	client, _ := netip.ParseAddrPort(w.RemoteAddr().String()) // No prefix contains an invalid address.
	source := client.Addr().Unmap()
	reply := new(dns.Msg).SetRcode(query, dns.RcodeRefused)
	served := slices.ContainsFunc(s.clients, func(p netip.Prefix) bool { return p.Contains(source) })
	if served && len(query.Question) == 1 {
		reply = s.respond(query, network)
		s.metrics.count(reply, network, source, time.Since(began))
	}
	_ = w.WriteMsg(reply) // the client asks again
}

// respond takes a query with one question, and returns a reply that is ready to be sent.
func (s *server) respond(query *dns.Msg, network string) *dns.Msg {
	r, options := requestOf(query, network), query.IsEdns0()
	var reply *dns.Msg
	switch {
	case query.Opcode != dns.OpcodeQuery:
		reply = failure(dns.RcodeNotImplemented)
	case options != nil && options.Version() != 0:
		return new(dns.Msg).SetRcode(query, dns.RcodeBadVers).SetEdns0(0, false)
	default:
		reply = s.resolve(r)
	}
	reply.SetRcode(query, reply.Rcode)
	reply.AuthenticatedData = reply.AuthenticatedData && (query.AuthenticatedData || r.dnssec) // RFC 6840, 5.8
	spread(reply.Answer)
	if options != nil {
		reply.SetEdns0(options.UDPSize(), r.dnssec)
		reply.IsEdns0().Option = slices.DeleteFunc(slices.Clone(options.Option), isNotEchoed)
	}
	size := int(r.size)
	if network == "tcp" {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	reply.Compress = true // Truncate leaves that off if it fits, although it may not fit a packet.
	return reply
}

// resolve returns a reply that has its flags, its code and its records, none of them OPT. The caller may change it.
func (s *server) resolve(r request) *dns.Msg {
	if s.forwarder.loops.caught(r.name) {
		return failure(dns.RcodeRefused)
	}
	o := s.outside.Load()
	if reply := o.answerFromHosts(r); reply != nil {
		return reply
	}
	if reply := s.answerFromCluster(r); reply != nil {
		return reply
	}
	if reply := o.cache.get(r); reply != nil {
		return reply
	}
	reply := s.forwarder.forward(r, o.routeFor(r.name, s.nameservers))
	if reply == nil {
		return failure(dns.RcodeServerFailure)
	}
	setTTL(reply, lifetime(reply))
	o.cache.put(r, reply)
	return reply
}

func failure(code int) *dns.Msg { return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: code}} }

func isNotEchoed(option dns.EDNS0) bool {
	echoed := []uint16{dns.EDNS0NSID, dns.EDNS0EXPIRE, dns.EDNS0COOKIE, dns.EDNS0TCPKEEPALIVE, dns.EDNS0PADDING}
	return !slices.Contains(echoed, option.Option())
}

// spread puts aliases first, and addresses and mail servers last and in any order, since most clients take the first.
func spread(records []dns.RR) {
	const first, middle, last = 0, 1, 2
	place := func(r dns.RR) int {
		switch r.Header().Rrtype {
		case dns.TypeCNAME:
			return first
		case dns.TypeA, dns.TypeAAAA, dns.TypeMX:
			return last
		}
		return middle
	}
	slices.SortStableFunc(records, func(a, b dns.RR) int { return place(a) - place(b) })
	if i := slices.IndexFunc(records, func(r dns.RR) bool { return place(r) == last }); i >= 0 {
		tail := records[i:]
		rand.Shuffle(len(tail), func(i, j int) { tail[i], tail[j] = tail[j], tail[i] })
	}
}
