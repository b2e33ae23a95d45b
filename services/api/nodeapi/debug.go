package nodeapi

import (
	"sync"

	"google.golang.org/grpc/codes"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/workload/containerd"
)

// maxPendingSizes bounds the changes of a terminal's size that wait to be applied. Further ones are dropped.
const maxPendingSizes = 8

// A debugStream connects a call to a container's input and output.
type debugStream struct {
	stream nodev1.Host_DebugServer
	// sending keeps the container's two outputs from sending at once, which gRPC does not allow.
	sending sync.Mutex
	sizes   chan [2]uint32
}

func (h hostServer) Debug(stream nodev1.Host_DebugServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	socket, err := h.containerd()
	if err != nil {
		return err
	}
	graph.Log(h.service).Info("asked to debug", "image", first.GetImage())
	d := &debugStream{stream: stream, sizes: make(chan [2]uint32, maxPendingSizes)}
	exitStatus, err := socket.Debug(stream.Context(), containerd.Session{
		Image:    first.GetImage(),
		Command:  first.GetCommand(),
		Terminal: first.GetTerminal(),
		BootID:   h.api.BootID,
		Sizes:    d.sizes,
		Input:    readMessages(d.input(first), stream.Recv, d.input),
		Output:   messageWriter(d.sendOutput),
		Errors:   messageWriter(d.sendErrors),
	})
	if err != nil {
		return withStatus(codes.FailedPrecondition, err)
	}
	return d.send(&nodev1.DebugResponse{ExitStatus: &exitStatus})
}

// input returns what a message has for the container to read, and passes on any new size of the terminal.
func (d *debugStream) input(request *nodev1.DebugRequest) []byte {
	if request.GetColumns() > 0 && len(d.sizes) < cap(d.sizes) {
		d.sizes <- [2]uint32{request.GetColumns(), request.GetRows()}
	}
	return request.GetInput()
}

func (d *debugStream) sendOutput(data []byte) error {
	return d.send(&nodev1.DebugResponse{Output: data})
}
func (d *debugStream) sendErrors(data []byte) error {
	return d.send(&nodev1.DebugResponse{Errors: data})
}

func (d *debugStream) send(reply *nodev1.DebugResponse) error {
	d.sending.Lock()
	defer d.sending.Unlock()
	return d.stream.Send(reply)
}
