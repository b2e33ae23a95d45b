package nodeapi

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/capture"
	"github.com/keelson-os/keelson/services/api/metrics"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/inspect"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/kubernetes"
)

const (
	maxRead    = 64 << 20
	maxCapture = time.Hour
)

// host serves the calls that look at the machine.
type host struct {
	nodev1.UnimplementedHostServer
	*server
}

func (h host) Inspect(ctx context.Context, request *nodev1.InspectRequest) (reply *nodev1.InspectResponse, err error) {
	switch reply = new(nodev1.InspectResponse); request.GetView() {
	case "processes":
		reply.Processes, err = inspect.Processes()
	case "disks":
		if !h.api.InNamespaces { // those would be the host's
			reply.Disks, err = inspect.Disks()
		}
	case "mounts":
		reply.Mounts, err = inspect.Mounts()
	case "links":
		reply.Links, err = inspect.Links()
	case "routes":
		reply.Routes, err = inspect.Routes()
	case "sockets":
		reply.Sockets, err = inspect.Sockets()
	case "files": // names tell much, and it looks as root
		if err = require(h.caller(ctx), membership.Admin); err == nil {
			reply.Files, err = inspect.Files(filepath.Join("/", request.GetPath()))
		}
	case "containers":
		var socket containerd.Socket
		if socket, err = h.containerd(); err == nil {
			reply.Containers, err = socket.Containers(ctx)
		}
	default:
		err = status.Errorf(codes.InvalidArgument, "there is no view %.64q", request.GetView())
	}
	return reply, fileStatus(err)
}

// A writer sends each write as one message.
type writer func(data []byte) error

func (w writer) Write(data []byte) (int, error) { return len(data), w(append([]byte(nil), data...)) }

func chunksTo(stream grpc.ServerStreamingServer[nodev1.Chunk]) writer {
	return func(data []byte) error { return stream.Send(&nodev1.Chunk{Data: data}) }
}

func (h host) ReadFile(request *nodev1.ReadFileRequest, stream nodev1.Host_ReadFileServer) error {
	f, err := inspect.Open(filepath.Join("/", request.GetPath()))
	if err != nil {
		return fileStatus(err)
	}
	defer f.Close()
	defer context.AfterFunc(stream.Context(), func() { f.Close() })()
	if n, err := io.Copy(chunksTo(stream), io.LimitReader(f, maxRead+1)); err != nil || n <= maxRead {
		return err
	}
	return status.Errorf(codes.OutOfRange, "the file was cut off after %d MiB", maxRead>>20)
}

func (h host) Capture(request *nodev1.CaptureRequest, stream nodev1.Host_CaptureServer) error {
	link, err := net.InterfaceByName(request.GetLink())
	if network, _ := h.api.Uplink.Peek(h.service); request.GetLink() == "" {
		link, err = net.InterfaceByIndex(network.Link)
	}
	address, badHost := netip.ParseAddr(request.GetHost())
	duration := cmp.Or(request.GetDuration().AsDuration(), maxCapture)
	switch port := request.GetPort(); {
	case err != nil:
		return status.Errorf(codes.NotFound, `there is no link %.32q; see "keelson inspect links"`, request.GetLink())
	case badHost != nil && request.GetHost() != "":
		return status.Errorf(codes.InvalidArgument, "%.64q is not an IP address", request.GetHost())
	case port < 0 || port > 65535 || port == client.Port:
		return status.Errorf(codes.InvalidArgument, "the port must be from 1 to 65535, and not the node API's")
	case request.GetCount() < 0 || duration < 0 || duration > maxCapture:
		return status.Error(codes.InvalidArgument, "the count must not be negative, nor the duration more than an hour")
	}
	graph.Log(h.service).Info("asked to capture", "link", link.Name)
	ctx, cancel := context.WithTimeout(stream.Context(), duration)
	defer cancel()
	return capture.Run(
		ctx,
		link,
		capture.Filter{Host: address, Port: uint16(request.GetPort()), NotPort: client.Port},
		int(request.GetCount()),
		chunksTo(stream),
	)
}

func (h host) Metrics(_ *nodev1.MetricsRequest, stream nodev1.Host_MetricsServer) error {
	out := bufio.NewWriterSize(chunksTo(stream), 64<<10)
	gatherErr := h.writeMetrics(stream.Context(), out)
	sendErr := out.Flush() // what could be gathered is still of use
	return errors.Join(gatherErr, sendErr)
}

func (s *server) writeMetrics(ctx context.Context, out io.Writer) error {
	snapshot := metrics.Snapshot{Status: s.status(), Children: []string{kubernetes.Name}}
	snapshot.Services, _ = s.api.Services.Statuses()
	if member, _ := graph.Find(snapshot.Services, etcd.Name); member.State != graph.Off {
		snapshot.Children = append(snapshot.Children, etcd.Name)
	}
	if s.api.Containerd != nil {
		snapshot.Children = append(snapshot.Children, containerd.ProcessName)
	}
	if m := s.self(); m != nil {
		snapshot.Slowdown = m.Cluster.Slowdown
	}
	return metrics.Write(ctx, out, snapshot)
}
