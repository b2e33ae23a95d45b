package volumerestore

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/kubeconfig"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

const chunkSize = 256 << 10

// remote is a home's cluster.
type remote struct{ conn.Cluster }

func (r remote) kubernetes(ctx context.Context) (typedcorev1.CoreV1Interface, error) {
	settings, err := kubeconfig.Settings(ctx, r.Cluster)
	if err != nil {
		return nil, err
	}
	settings.QPS, settings.Burst = 50, 100 // The default of 5 would add seconds for each volume.
	return typedcorev1.NewForConfig(settings)
}

func (r remote) members(ctx context.Context) ([]*nodev1.Member, error) { return r.Members(ctx) }

func (r remote) on(ctx context.Context, name string, use conn.Func) error {
	node, err := r.Find(ctx, name)
	if err != nil {
		return err
	}
	return r.On(ctx, node, use)
}

func (r remote) runs(ctx context.Context, name, address string) bool {
	known, err := r.State()
	if err != nil {
		return false
	}
	node := known.LastSeen(name)
	// A local cluster's addresses are not on this host's network, and those in a rehearsal are the real cluster's.
	if node.NodeAPI == "" && address != "" && !known.Local {
		node = node.At(address)
	}
	user, err := r.Home.Admin()
	if err != nil || node.NodeAPI == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, conn.CallTimeout)
	defer cancel()
	answers, err := client.UnverifiedName(ctx, node.NodeAPI, user)
	return err == nil && answers == name
}

func (r remote) disks(ctx context.Context, node string) (map[string]disk, error) {
	found := map[string]disk{}
	err := r.on(ctx, node, conn.Bounded(func(ctx context.Context, s *conn.Session) error {
		reply, err := s.Recovery().ListVolumeDirectories(ctx, &nodev1.ListVolumeDirectoriesRequest{})
		if status.Code(err) == codes.Unimplemented {
			return fmt.Errorf("it runs %s, which cannot restore volumes; upgrade it first", s.LastStatus.GetVersion())
		}
		for _, d := range reply.GetDisks() {
			records := map[string]localpv.Record{}
			for _, directory := range d.GetDirectories() {
				// One that is missing or damaged says nothing, and the directory counts all the same.
				records[directory.GetName()], _ = localpv.RecordFormat.Decode(directory.GetRecord())
			}
			found[d.GetName()] = disk{room: d.GetRoomBytes(), directories: records}
		}
		return err
	}))
	if err != nil {
		return nil, err
	}
	return found, nil
}

func (r remote) send(ctx context.Context, d delivery, write func(io.Writer) error) error {
	first := &nodev1.RestoreVolumeRequest{
		Name:         d.name,
		Disk:         d.to.Disk,
		MachineId:    d.to.Machine,
		Size:         d.size,
		DataBytes:    d.bytes,
		Files:        d.files,
		ReplacedName: d.keepAs,
	}
	if d.record != nil {
		var err error
		if first.Record, err = localpv.RecordFormat.Encode(*d.record); err != nil {
			return err
		}
	}
	var readErr error
	err := r.on(ctx, d.to.Node, func(ctx context.Context, s *conn.Session) error {
		// The node discards what it has built unless the stream is closed.
		ctx, abort := context.WithCancel(ctx)
		defer abort()
		stream, err := s.Recovery().RestoreVolume(ctx)
		if err != nil {
			return err
		}
		out := &chunker{stream: stream}
		if err := out.send(first, write); err != nil && !out.ended {
			readErr = err
			return nil
		}
		_, err = stream.CloseAndRecv()
		return err
	})
	return errors.Join(readErr, err)
}

// A chunker writes to a node's stream.
type chunker struct {
	stream nodev1.Recovery_RestoreVolumeClient
	// ended says that the node or the connection has ended the stream, whose reply then says why.
	ended bool
}

func (c *chunker) send(first *nodev1.RestoreVolumeRequest, write func(io.Writer) error) error {
	if err := c.stream.Send(first); err != nil {
		c.ended = true
		return err
	}
	buffered := bufio.NewWriterSize(c, chunkSize)
	if err := write(buffered); err != nil {
		return err
	}
	return buffered.Flush()
}

func (c *chunker) Write(data []byte) (int, error) {
	for chunk := range slices.Chunk(data, chunkSize) {
		// gRPC may read a message after Send has returned.
		if err := c.stream.Send(&nodev1.RestoreVolumeRequest{Chunk: slices.Clone(chunk)}); err != nil {
			c.ended = true
			return 0, err
		}
	}
	return len(data), nil
}
