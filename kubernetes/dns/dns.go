// Package dns is cluster DNS, on a link-local address of each node.
//
// It keeps a copy of its zone in ephemeral storage, so that after a restart of
// the process it answers at once, long before the apiserver is back.
package dns

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Service returns the service "dns". It is ready once it has resolved the apiserver's Service.
func Service(config kubelink.Config, api *graph.Value[component.APIServer]) graph.Service {
	own := podnet.DNSAddress(config.ClusterPodRanges)
	address := netip.AddrPortFrom(own, 53).String()
	clients := append([]netip.Prefix{ranges.Single(config.Address), ranges.Single(own)}, config.ClusterPodRanges...)
	if !config.PodNetwork { // A CNI plugin may give pods addresses of its own choice.
		clients = ranges.Parse([]string{"0.0.0.0/0", "::/0"})
	}
	s := &server{origin: config.ClusterDomain + ".", upstreams: upstreams, clients: clients}
	listening := false // The sockets outlive a restart of the service.
	return graph.Service{
		Name:    kubelink.DNS,
		Reason:  reason.ClusterDNSFailed,
		Watches: graph.Keys(api),
		Run: func(ctx context.Context) error {
			if !listening {
				s.loadSnapshot()
				if err := s.listen(ctx, address); err != nil {
					return err
				}
				listening = true
			}
			go s.check(ctx, address)
			if _, err := api.Wait(ctx); err != nil {
				return err
			}
			return s.follow(ctx, config)
		},
	}
}

// loadSnapshot serves the zone that the last process left, if there is one that can be read.
func (s *server) loadSnapshot() {
	text, err := os.ReadFile(layout.DNSSnapshot)
	if err != nil {
		return
	}
	if z, err := parseZone(s.origin, text); err == nil {
		s.zone.Store(&z)
	}
}

// listen serves until the process ends, which may be seconds after its services were told to stop.
func (s *server) listen(ctx context.Context, address string) error {
	udp, err := new(net.ListenConfig).ListenPacket(ctx, "udp", address)
	if err != nil {
		return err
	}
	tcp, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return errors.Join(err, udp.Close())
	}
	for _, listener := range []*dns.Server{{PacketConn: udp, Handler: s}, {Listener: tcp, Handler: s}} {
		go func() { _ = listener.ActivateAndServe() }() // nothing closes its socket
	}
	return nil
}

// upstreams returns the node's own name servers, which DHCP may change at any time.
func upstreams() (addresses []string) {
	config, err := dns.ClientConfigFromFile(layout.ResolvConf)
	if err != nil {
		return nil
	}
	for _, server := range config.Servers {
		if server != layout.DNSAddress && server != layout.DNSAddress6 {
			addresses = append(addresses, net.JoinHostPort(server, "53"))
		}
	}
	return addresses
}

// check makes the service ready once it answers, and from then on says whether there is a loop.
func (s *server) check(ctx context.Context, address string) {
	if !s.awaitAnswer(ctx, address) {
		return
	}
	graph.Ready(ctx)
	for range retry.Poll(ctx, loopCheckEvery) {
		looped := s.findLoops()
		if len(looped) == 0 {
			graph.Ready(ctx)
			continue
		}
		text := "a forwarding loop: " + strings.Join(looped, ", ") + " sends queries back here, and is not asked"
		graph.Trouble(ctx, reason.DNSForwardingLoop.New(text))
	}
}

// awaitAnswer reports whether the server resolved the apiserver's Service before ctx ended.
func (s *server) awaitAnswer(ctx context.Context, address string) bool {
	query := new(dns.Msg).SetQuestion("kubernetes.default.svc."+s.origin, dns.TypeSRV)
	for range retry.Poll(ctx, 500*time.Millisecond) {
		reply, err := dns.ExchangeContext(ctx, query, address)
		if err == nil && len(reply.Answer) > 0 {
			return true
		}
	}
	return false
}

// follow rebuilds the zone after every change of a Service, until ctx ends.
func (s *server) follow(ctx context.Context, config kubelink.Config) error {
	client, err := component.Client(config, kubecerts.DNS)
	if err != nil {
		return err
	}
	all, headless := component.Informers(client, "", ""), component.Informers(client, corev1.IsHeadlessService, "")
	services, endpoints := all.Core().V1().Services(), headless.Discovery().V1().EndpointSlices()
	changes, err := component.Changes(services.Informer(), endpoints.Informer())
	if err != nil {
		return err
	}
	if !component.Sync(ctx, all, headless) {
		return nil
	}
	rebuild := func(ctx context.Context) (reconcile.Next, error) {
		began := time.Now()
		z := buildZone(s.origin, component.All(services.Lister()), component.All(endpoints.Lister()))
		s.zone.Store(&z)
		if err := atomicfile.WriteFile(layout.DNSSnapshot, z.text(), 0o644); err != nil {
			graph.Log(ctx).Warn(err.Error())
		}
		// However large the zone, rebuilding it takes at most a fifth of a core. Throttle would rest only a second.
		retry.Sleep(ctx, 4*time.Since(began))
		return reconcile.OnChange(), nil
	}
	return reconcile.Loop{Inputs: reconcile.On(changes), Step: rebuild}.Run(ctx)
}
