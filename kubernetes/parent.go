package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/kubernetes/kubelet"
	"github.com/keelson-os/keelson/kubernetes/kubelet/gate"
	"github.com/keelson-os/keelson/kubernetes/tokenkeys"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// parent is PID 1, as seen from this process.
type parent struct {
	link      *process.Link[kubelink.Up, kubelink.Down]
	endpoints map[string]chan string
	clusters  chan kubelink.Cluster
	declared  chan kubelink.Declared
	dns       chan nodeconfig.DNS
	gate      *gate.Gate
	machine   *kubelet.Machine
	// tokens is nil on a worker.
	tokens *tokenkeys.Keys
}

func newParent(link *process.Link[kubelink.Up, kubelink.Down]) parent {
	return parent{
		link:      link,
		endpoints: map[string]chan string{},
		clusters:  make(chan kubelink.Cluster),
		declared:  make(chan kubelink.Declared),
		dns:       make(chan nodeconfig.DNS),
		gate:      &gate.Gate{},
	}
}

// standIn returns a service, under the name of one of PID 1's, that passes on what PID 1 says. content turns a message
// into the value, and says whether the real service is up.
func standIn[Message, T any](
	name string,
	value *graph.Value[T],
	messages <-chan Message,
	content func(Message) (T, bool),
) graph.Service {
	return graph.Service{Name: name, Provides: graph.Keys(value), Run: func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case message := <-messages:
				if c, up := content(message); up {
					value.Provide(ctx, c)
				} else {
					value.Withdraw(ctx, errors.New("not running"))
				}
			}
		}
	}}
}

func alwaysUp[T any](message T) (T, bool) { return message, true }

// addressesOf returns the channel to which obey passes the addresses of one of PID 1's services.
func (p parent) addressesOf(name string) <-chan string {
	p.endpoints[name] = make(chan string)
	return p.endpoints[name]
}

// endpoint returns a stand-in that provides the address of one of PID 1's services, while that is up.
func (p parent) endpoint(name string) (*graph.Value[string], graph.Service) {
	value := graph.NewValue[string](name)
	content := func(address string) (string, bool) { return address, address != "" }
	return value, standIn(name, value, p.addressesOf(name), content)
}

// obey acts on PID 1's messages until the link breaks.
func (p parent) obey(g *graph.Graph) error {
	for {
		message, err := p.link.Receive()
		switch {
		case err != nil:
			return fmt.Errorf("listen to PID 1: %w", err)
		case message.Endpoint != nil:
			p.endpoints[message.Endpoint.Service] <- message.Endpoint.Address
		case message.Cluster != nil:
			p.clusters <- *message.Cluster
		case message.Declared != nil:
			p.declared <- *message.Declared
		case message.Machine != nil:
			p.machine.Set(*message.Machine)
		case message.DNS != nil:
			p.dns <- *message.DNS
		case !message.RS256Since.IsZero():
			p.tokens.SignWithRSA(message.RS256Since)
		case message.Hold:
			p.gate.Shut()
			if err := p.link.Send(kubelink.Up{Held: true}); err != nil {
				return fmt.Errorf("answer PID 1: %w", err)
			}
		default:
			if err := g.Restart(message.Restart); err != nil {
				return err
			}
		}
	}
}

func (p parent) reportAddons(states []kubelink.Addon) {
	report := kubelink.AddonReport{States: states}
	_ = p.link.Send(kubelink.Up{Addons: &report}) // if the link is broken, report ends the process
}

func (p parent) reportStopOrder(order kubelink.StopOrder) {
	_ = p.link.Send(kubelink.Up{StopOrder: &order}) // if the link is broken, report ends the process
}

func (p parent) reportPodPorts(ports kubelink.PodPorts) {
	_ = p.link.Send(kubelink.Up{PodPorts: &ports}) // if the link is broken, report ends the process
}

func (p parent) reportServiceRanges(all []netip.Prefix) {
	if len(all) > 0 {
		_ = p.link.Send(kubelink.Up{ServiceRanges: all}) // if the link is broken, report ends the process
	}
}

// report sends the statuses at each change, until the link breaks.
func (p parent) report(g *graph.Graph) error {
	for {
		statuses, changed := g.Statuses()
		if err := p.link.Send(kubelink.Up{Statuses: statuses}); err != nil {
			return fmt.Errorf("report to PID 1: %w", err)
		}
		<-changed
	}
}
