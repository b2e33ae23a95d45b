package nodeapi

import (
	"context"
	"fmt"
	"io"
	"path/filepath"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/inspect"
)

// maxReadBytes is where ReadFile cuts a file off.
const maxReadBytes = 64 << 20

func (h hostServer) Inspect(ctx context.Context, request *nodev1.InspectRequest) (*nodev1.InspectResponse, error) {
	reply := &nodev1.InspectResponse{}
	var err error
	switch request.GetView() {
	case "processes":
		reply.Processes, err = inspect.Processes()
	case "disks":
		if !h.api.InNamespaces { // there they would be the host's
			reply.Disks, err = inspect.Disks()
			addHealth(reply.Disks, h.api.DiskHealth.Reports())
		}
	case "mounts":
		reply.Mounts, err = inspect.Mounts()
	case "links":
		reply.Links, err = inspect.Links()
	case "routes":
		reply.Routes, err = inspect.Routes()
	case "sockets":
		reply.Sockets, err = inspect.Sockets()
	case "files":
		reply.Files, err = h.listFiles(ctx, request.GetPath())
	case "containers":
		reply.Containers, err = h.listContainers(ctx)
	default:
		return nil, invalid(fmt.Errorf("there is no view %.64q", request.GetView()))
	}
	return reply, fileStatus(err)
}

// listFiles is for admins, since it looks as root, and even the names of files tell much.
func (h hostServer) listFiles(ctx context.Context, path string) ([]*nodev1.File, error) {
	if err := require(h.caller(ctx), membership.Admin); err != nil {
		return nil, err
	}
	return inspect.Files(filepath.Join("/", path))
}

func (h hostServer) listContainers(ctx context.Context) ([]*nodev1.Container, error) {
	socket, err := h.containerd()
	if err != nil {
		return nil, err
	}
	return socket.Containers(ctx)
}

func (h hostServer) ReadFile(request *nodev1.ReadFileRequest, stream nodev1.Host_ReadFileServer) error {
	file, err := inspect.Open(filepath.Join("/", request.GetPath()))
	if err != nil {
		return fileStatus(err)
	}
	defer file.Close()
	// A read of some files of the kernel waits for ever, unless the file is closed.
	stop := context.AfterFunc(stream.Context(), func() { file.Close() })
	defer stop()
	n, err := io.Copy(chunksTo(stream), io.LimitReader(file, maxReadBytes+1))
	if err != nil {
		return err
	}
	if n > maxReadBytes {
		return status.Errorf(codes.OutOfRange, "the file was cut off after %d MiB", maxReadBytes>>20)
	}
	return nil
}
