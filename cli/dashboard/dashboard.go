// Package dashboard shows a cluster live in a terminal: a line for each node, and the services of the selected one.
package dashboard

import (
	"context"
	"io"
	"strings"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodestatus"
	"github.com/keelson-os/keelson/cli/servicelist"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/cli/ui"
)

const (
	refreshEvery = 2 * time.Second
	// membersEvery is how often the list of nodes is asked for.
	membersEvery = 10 * time.Second
	// lookTimeout is short, so that a node which has stopped answering is soon shown as unreachable.
	lookTimeout = 8 * time.Second
)

// Print writes one view of the chosen node, or else of every node.
func Print(ctx context.Context, cluster conn.Cluster, out io.Writer) error {
	nodes, err := cluster.Targets(ctx)
	if err != nil {
		return err
	}
	var b board
	for _, node := range nodes {
		p := poller{cluster: cluster, node: node}
		b.tiles = append(b.tiles, p.look(ctx))
		p.disconnect()
	}
	ui.WriteText(out, strings.Join(b.lines(len(nodes), time.Now()), "\n"))
	return nil
}

// A poller asks one node for its status and services, over a connection that it keeps while that works.
type poller struct {
	cluster conn.Cluster
	node    state.Node
	session *conn.Session
}

func (p *poller) look(ctx context.Context) tile {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	services, err := p.fetch(ctx)
	if err != nil {
		p.disconnect()
		return tile{Row: nodestatus.OfFailure(p.node.Name, conn.Plain(err))}
	}
	return tile{Row: nodestatus.Of(p.node.Name, p.session.LastStatus), services: services}
}

// fetch also brings the session's status up to date.
func (p *poller) fetch(ctx context.Context) ([]servicelist.Service, error) {
	var err error
	if p.session == nil {
		p.session, err = p.cluster.Connect(ctx, p.node)
	} else {
		p.session.LastStatus, err = p.session.Status(ctx, &nodev1.StatusRequest{})
	}
	if err != nil {
		return nil, err
	}
	return servicelist.Of(ctx, p.session)
}

func (p *poller) disconnect() {
	p.session.Close()
	p.session = nil
}

// run keeps the node's tile fresh until ctx ends.
func (p *poller) run(ctx context.Context, b *board) {
	defer p.disconnect()
	for range retry.Poll(ctx, refreshEvery) {
		b.update(p.look(ctx))
	}
}

// A tracker runs a poller for each node on the board. Each has its own, so that a dead node holds up no other.
type tracker struct {
	cluster conn.Cluster
	board   *board
	// stops ends each poller, by its node's name.
	stops map[string]context.CancelFunc
}

// run follows the cluster's members until ctx ends.
func (t tracker) run(ctx context.Context) {
	for range retry.Poll(ctx, membersEvery) {
		if nodes, err := t.cluster.Targets(ctx); err == nil {
			t.track(ctx, nodes)
		}
	}
}

// track keeps a tile and a poller for just these nodes.
func (t tracker) track(ctx context.Context, nodes []state.Node) {
	wanted := map[string]bool{}
	for _, node := range nodes {
		wanted[node.Name] = true
		if t.stops[node.Name] != nil {
			continue
		}
		polling, stop := context.WithCancel(ctx)
		t.stops[node.Name] = stop
		t.board.add(node.Name)
		go (&poller{cluster: t.cluster, node: node}).run(polling, t.board)
	}
	for name, stop := range t.stops {
		if !wanted[name] {
			stop()
			delete(t.stops, name)
			t.board.remove(name)
		}
	}
}
