package nodeapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/capture"
)

// maxCapture is the longest that a capture lasts, and the default.
const maxCapture = time.Hour

func (h hostServer) Capture(request *nodev1.CaptureRequest, stream nodev1.Host_CaptureServer) error {
	link, err := h.findLink(request.GetLink())
	if err != nil {
		return status.Errorf(codes.NotFound, `there is no link %.32q; see "keelson inspect links"`, request.GetLink())
	}
	filter, duration, err := parseCapture(request)
	if err != nil {
		return invalid(err)
	}
	graph.Log(h.service).Info("asked to capture", "link", link.Name)
	ctx, cancel := context.WithTimeout(stream.Context(), duration)
	defer cancel()
	return capture.Run(ctx, link, filter, int(request.GetCount()), chunksTo(stream))
}

// findLink returns the link of that name, or for "" the one that has the node's address.
func (h hostServer) findLink(name string) (*net.Interface, error) {
	if name != "" {
		return net.InterfaceByName(name)
	}
	network, _ := h.api.Uplink.Peek(h.service)
	return net.InterfaceByIndex(network.Link)
}

// parseCapture returns a filter that leaves out the node API's own packets, which would feed the capture for ever.
func parseCapture(request *nodev1.CaptureRequest) (capture.Filter, time.Duration, error) {
	host, err := netip.ParseAddr(request.GetHost())
	if err != nil && request.GetHost() != "" {
		return capture.Filter{}, 0, fmt.Errorf("%.64q is not an IP address", request.GetHost())
	}
	port := request.GetPort()
	if port < 0 || port > 65535 || port == client.Port {
		return capture.Filter{}, 0, errors.New("the port must be from 1 to 65535, and not the node API's")
	}
	duration := cmp.Or(request.GetDuration().AsDuration(), maxCapture)
	if request.GetCount() < 0 || duration < 0 || duration > maxCapture {
		return capture.Filter{}, 0, errors.New("the count must not be negative, nor the duration more than an hour")
	}
	return capture.Filter{Host: host, Port: uint16(port), NotPort: client.Port}, duration, nil
}
