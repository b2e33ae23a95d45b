package nodeapi

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// A sender passes on the entries that a request asks for.
type sender func([]logs.Entry) error

func newSender(request *nodev1.LogsRequest, stream nodev1.Node_LogsServer) (sender, error) {
	var least slog.Level
	if least.UnmarshalText([]byte(cmp.Or(request.GetSeverity(), "debug-100"))) != nil {
		return nil, status.Errorf(
			codes.InvalidArgument,
			"there is no severity %.32q; there are: debug, info, warn, error",
			request.GetSeverity(),
		)
	}
	since, until := request.GetSince(), request.GetUntil()
	return func(entries []logs.Entry) error {
		entries = slices.DeleteFunc(entries, func(e logs.Entry) bool {
			return e.Level < least || since != nil && e.Time.Before(since.AsTime()) ||
				until != nil && e.Time.After(until.AsTime())
		})
		for batch := range slices.Chunk(entries, 100) {
			reply := &nodev1.LogsResponse{}
			for _, e := range batch {
				reply.Entries = append(
					reply.Entries,
					&nodev1.LogEntry{
						Time:     timestamppb.New(e.Time),
						Severity: strings.ToLower(e.Level.String()),
						Message:  e.Message,
					},
				)
			}
			if err := stream.Send(reply); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

func (s *server) Logs(request *nodev1.LogsRequest, stream nodev1.Node_LogsServer) error {
	send, err := newSender(request, stream)
	name := request.GetService()
	all, _ := s.api.Services.Statuses()
	_, isService := graph.Find(all, name)
	next := 0
	switch pod, isPod := strings.CutPrefix(name, "pod/"); {
	case err != nil:
		return err
	case (isPod || name == logs.Audit || request.GetPreviousBoot()) && s.access().rescue:
		return s.unavailable("identity")
	case isPod:
		return podLog(pod, request, stream, send)
	case name == logs.Audit:
		if next, err = s.earlierAudit(request, stream, send); err != nil {
			return err
		}
	case !isService && !slices.Contains(s.api.Logs.Names(), name):
		return unknownService(all, name)
	case request.GetPreviousBoot():
		return s.previousLog(name, send)
	}
	for {
		var entries []logs.Entry
		changed := s.api.Logs.Changed()
		entries, next = s.api.Logs.Read(name, next)
		if err := send(entries); err != nil || !request.GetFollow() {
			return err
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
}

// earlierAudit sends all that is kept, and returns the position after it.
func (s *server) earlierAudit(request *nodev1.LogsRequest, stream nodev1.Node_LogsServer, send sender) (int, error) {
	if err := require(s.caller(stream.Context()), membership.Admin); err != nil {
		return 0, err
	} else if request.GetPreviousBoot() {
		return 0, status.Error(codes.InvalidArgument, "the audit log is not divided into boots")
	}
	entries, next := s.api.Logs.Read(logs.Audit, 0)
	if archive, ok := s.api.Archive.Peek(s.service); ok {
		if err := archive.EarlierAudit(entries, send); err != nil {
			return 0, err
		}
	}
	return next, send(entries)
}

func podLog(name string, request *nodev1.LogsRequest, stream nodev1.Node_LogsServer, send sender) error {
	if request.GetPreviousBoot() {
		return status.Error(codes.InvalidArgument, "a pod's log is not divided into boots")
	}
	pod, err := logs.OpenPod(layout.PodLogs, name)
	if err != nil {
		return withStatus(codes.NotFound, err)
	}
	for err = pod.Read(send); err == nil && request.GetFollow() && graph.Sleep(stream.Context(), time.Second); {
		err = pod.Read(send)
	}
	return cmp.Or(err, stream.Context().Err())
}

func (s *server) previousLog(name string, send sender) error {
	archive, ok := s.api.Archive.Peek(s.service)
	if !ok {
		return s.unavailable("logs")
	}
	entries, err := archive.Previous(name)
	if errors.Is(err, logs.ErrNoPreviousBoot) {
		return withStatus(codes.NotFound, err)
	} else if err != nil {
		return err
	}
	for i, e := range entries { // some were saved before that boot knew the secrets
		entries[i].Message = s.api.Logs.Scrub(e.Message)
	}
	return send(entries)
}
