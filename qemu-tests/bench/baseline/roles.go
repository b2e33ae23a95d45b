package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/services/node/identity"
)

const (
	// firstHost ends the address of a local cluster's first machine.
	firstHost    = 10
	handoverPort = ":8440"
)

// A handover stands in for kubeadm's join. It gives a worker the cluster's keys unasked, which only an isolated network
// allows.
type handover struct {
	ControllerSecrets, PKI []byte
	Slowdown               int
}

func isWorker(id *identity.Identity) bool { return strings.HasPrefix(id.Name, "worker-") }

// locate has a worker find the apiserver's alias on the first machine.
func (s system) locate(names, own *graph.Value[hosts.Names], peers *graph.Value[hosts.Peers]) graph.Service {
	return graph.Service{
		Name:     "peers",
		Needs:    graph.Keys(s.self, s.address, names),
		Provides: graph.Keys(own, peers),
		Run: func(ctx context.Context) error {
			n, others := names.Get(ctx), hosts.Peers{}
			if isWorker(s.self.Get(ctx)) {
				first := s.address.Get(ctx).As4()
				first[3] = firstHost
				n.Loopback, others[layout.APIServerAlias] = nil, netip.AddrFrom4(first)
			}
			own.Provide(ctx, n)
			peers.Provide(ctx, others)
			return nil
		},
	}
}

// serveWorkers provides the role on a controller, and serves its workers' handover.
func (s system) serveWorkers(controller *graph.Value[struct{}]) graph.Service {
	return graph.Service{
		Name:     "controller",
		Needs:    graph.Keys(s.self, s.prepared),
		Provides: graph.Keys(controller),
		Run: func(ctx context.Context) error {
			id := s.self.Get(ctx)
			if isWorker(id) {
				<-ctx.Done()
				return nil
			}
			controllerSecrets, err1 := os.ReadFile(layout.ControllerSecrets)
			set, err2 := os.ReadFile(layout.PKICache)
			if err := errors.Join(err1, err2); err != nil {
				return err
			}
			controller.Provide(ctx, struct{}{})
			server := &http.Server{
				Addr: handoverPort,
				Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					_ = json.NewEncoder(w).
						Encode(handover{controllerSecrets, set, id.Cluster.Slowdown})
					// the worker asks again
				}),
			}
			context.AfterFunc(ctx, func() { server.Close() })
			return server.ListenAndServe()
		},
	}
}

// join replaces the keys that the worker made for itself with the controller's.
func join(ctx context.Context, id *identity.Identity) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+layout.APIServerAlias+handoverPort, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	var h handover
	if err := json.NewDecoder(response.Body).Decode(&h); err != nil {
		return fmt.Errorf("read the handover: %w", err)
	}
	id.Cluster.Slowdown = h.Slowdown
	if err := atomicfile.WriteFile(layout.ControllerSecrets, h.ControllerSecrets, 0o600); err != nil {
		return err
	}
	return atomicfile.WriteFile(layout.PKICache, h.PKI, 0o600)
}
