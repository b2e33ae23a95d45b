package nodeapi

import (
	"sync"

	"google.golang.org/grpc/codes"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/workload/containerd"
)

func (h host) Debug(stream nodev1.Host_DebugServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	socket, err := h.containerd()
	if err != nil {
		return err
	}
	graph.Log(h.service).Info("asked to debug", "image", first.GetImage())
	var sending sync.Mutex
	send := func(reply *nodev1.DebugResponse) error {
		sending.Lock()
		defer sending.Unlock()
		return stream.Send(reply)
	}
	sizes := make(chan [2]uint32, 8)
	take := func(m *nodev1.DebugRequest) []byte {
		if m.GetColumns() > 0 && len(sizes) < cap(sizes) {
			sizes <- [2]uint32{m.GetColumns(), m.GetRows()}
		}
		return m.GetInput()
	}
	exit, err := socket.Debug(stream.Context(), containerd.Session{
		Image:    first.GetImage(),
		Command:  first.GetCommand(),
		Terminal: first.GetTerminal(),
		BootID:   h.api.BootID,
		Sizes:    sizes,
		Input: &chunks{
			rest: take(first),
			next: func() ([]byte, error) { m, err := stream.Recv(); return take(m), err },
		},
		Output: writer(func(data []byte) error { return send(&nodev1.DebugResponse{Output: data}) }),
		Errors: writer(func(data []byte) error { return send(&nodev1.DebugResponse{Errors: data}) }),
	})
	if err != nil {
		return withStatus(codes.FailedPrecondition, err)
	}
	return send(&nodev1.DebugResponse{ExitStatus: &exit})
}
