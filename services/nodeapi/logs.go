package nodeapi

import (
	"errors"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/logs"
)

func (s *server) Logs(request *nodev1.LogsRequest, stream nodev1.Node_LogsServer) error {
	name := request.GetService()
	all, _ := s.api.Services.Statuses()
	if _, ok := graph.Find(all, name); !ok && !slices.Contains(s.api.Logs.Names(), name) {
		return s.unknownService(name)
	}
	if request.GetPreviousBoot() {
		return s.previousLog(name, stream)
	}
	for next := 0; ; {
		var entries []logs.Entry
		changed := s.api.Logs.Changed()
		entries, next = s.api.Logs.Read(name, next)
		if err := send(stream, entries); err != nil || !request.GetFollow() {
			return err
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
}

func (s *server) previousLog(name string, stream nodev1.Node_LogsServer) error {
	archive, ok := s.api.Archive.Peek(s.service)
	if !ok {
		return s.unavailable("logs")
	}
	entries, err := archive.Previous(name)
	if errors.Is(err, logs.ErrNoPreviousBoot) {
		return status.Error(codes.NotFound, err.Error())
	} else if err != nil {
		return err
	}
	return send(stream, entries)
}

func send(stream nodev1.Node_LogsServer, entries []logs.Entry) error {
	for batch := range slices.Chunk(entries, 100) {
		reply := &nodev1.LogsResponse{}
		for _, e := range batch {
			reply.Entries = append(reply.Entries, &nodev1.LogEntry{Time: timestamppb.New(e.Time), Severity: strings.ToLower(e.Level.String()), Message: e.Message})
		}
		if err := stream.Send(reply); err != nil {
			return err
		}
	}
	return nil
}
