package main

import (
	"context"
	"fmt"

	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/process"
)

// parent is PID 1, as seen from this process.
type parent struct {
	conn      *process.Link[link.Up, link.Down]
	endpoints map[string]chan string
}

func newParent(conn *process.Link[link.Up, link.Down]) parent {
	return parent{conn, map[string]chan string{}}
}

// standIn returns a service that provides the address of one of PID 1's, while that is up.
func (p parent) standIn(name string) (*graph.Value[string], graph.Service) {
	value, addresses := graph.NewValue[string](name), make(chan string)
	p.endpoints[name] = addresses
	return value, graph.Service{Name: name, Provides: graph.Keys(value), Run: func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case address := <-addresses:
				if address == "" {
					value.Withdraw(ctx, "not running")
				} else {
					value.Provide(ctx, address)
				}
			}
		}
	}}
}

func (p parent) obey(g *graph.Graph) error {
	for {
		message, err := p.conn.Receive()
		switch {
		case err != nil:
			return fmt.Errorf("listen to PID 1: %w", err)
		case message.Endpoint != nil:
			p.endpoints[message.Endpoint.Service] <- message.Endpoint.Address
		default:
			if err := g.Restart(message.Restart); err != nil {
				return err
			}
		}
	}
}

func (p parent) report(g *graph.Graph) error {
	for {
		statuses, changed := g.Statuses()
		if err := p.conn.Send(link.Up{Statuses: statuses}); err != nil {
			return fmt.Errorf("report to PID 1: %w", err)
		}
		<-changed
	}
}
