package nodeapi

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

const (
	entriesPerMessage = 100
	// podLogInterval is how often a pod's log files are read again, for a caller who follows them.
	podLogInterval = time.Second
)

// A logFilter picks the entries that a request asks for.
type logFilter struct {
	least slog.Level
	// Either may be nil.
	since, until *timestamppb.Timestamp
}

func newLogFilter(request *nodev1.LogsRequest) (logFilter, error) {
	filter := logFilter{since: request.GetSince(), until: request.GetUntil()}
	severity := cmp.Or(request.GetSeverity(), "debug-100") // below every level that is used
	if filter.least.UnmarshalText([]byte(severity)) != nil {
		return logFilter{}, fmt.Errorf("there is no severity %.32q; there are: debug, info, warn, error", severity)
	}
	return filter, nil
}

func (f logFilter) drops(entry logs.Entry) bool {
	return entry.Level < f.least ||
		f.since != nil && entry.Time.Before(f.since.AsTime()) ||
		f.until != nil && entry.Time.After(f.until.AsTime())
}

// A logCall is one call to Logs.
type logCall struct {
	request *nodev1.LogsRequest
	stream  nodev1.Node_LogsServer
	filter  logFilter
}

// send sends the entries that pass the filter, and changes the slice.
func (c logCall) send(entries []logs.Entry) error {
	for batch := range slices.Chunk(slices.DeleteFunc(entries, c.filter.drops), entriesPerMessage) {
		reply := &nodev1.LogsResponse{}
		for _, entry := range batch {
			reply.Entries = append(reply.Entries, &nodev1.LogEntry{
				Time:     timestamppb.New(entry.Time),
				Severity: strings.ToLower(entry.Level.String()),
				Message:  entry.Message,
			})
		}
		if err := c.stream.Send(reply); err != nil {
			return err
		}
	}
	return nil
}

func (s *server) Logs(request *nodev1.LogsRequest, stream nodev1.Node_LogsServer) error {
	filter, err := newLogFilter(request)
	if err != nil {
		return invalid(err)
	}
	call := logCall{request: request, stream: stream, filter: filter}
	name := request.GetService()
	pod, isPod := strings.CutPrefix(name, "pod/")
	isEncrypted := isPod || name == logs.Audit || request.GetPreviousBoot()
	switch {
	case isEncrypted && s.access().rescue:
		return s.unavailable(identity.Name)
	case isPod:
		return sendPodLog(call, pod)
	case name == logs.Audit:
		return s.sendAuditLog(call)
	case !s.hasLog(name):
		return unknownService(s.statuses(), name)
	case request.GetPreviousBoot():
		return s.sendPreviousLog(call, name)
	default:
		return s.sendLog(call, name, 0)
	}
}

// hasLog is true for a service that has logged nothing yet, and for a log that is no service's, such as the kernel's.
func (s *server) hasLog(name string) bool {
	_, isService := graph.Find(s.statuses(), name)
	return isService || slices.Contains(s.api.Logs.Names(), name)
}

// sendLog sends this boot's entries from a position on, and if asked those that follow.
func (s *server) sendLog(call logCall, name string, position int) error {
	ctx := call.stream.Context()
	for {
		changed := s.api.Logs.Changed()
		entries, next := s.api.Logs.Read(name, position)
		if err := call.send(entries); err != nil {
			return err
		}
		if !call.request.GetFollow() {
			return nil
		}
		position = next
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// sendAuditLog begins with what is kept on disk, of all boots.
func (s *server) sendAuditLog(call logCall) error {
	if err := require(s.caller(call.stream.Context()), membership.Admin); err != nil {
		return err
	}
	if call.request.GetPreviousBoot() {
		return invalid(errors.New("the audit log is not divided into boots"))
	}
	entries, next := s.api.Logs.Read(logs.Audit, 0)
	if archive, ok := s.api.Archive.Peek(s.service); ok {
		if err := archive.EarlierAudit(entries, call.send); err != nil {
			return err
		}
	}
	if err := call.send(entries); err != nil {
		return err
	}
	return s.sendLog(call, logs.Audit, next)
}

func sendPodLog(call logCall, name string) error {
	if call.request.GetPreviousBoot() {
		return invalid(errors.New("a pod's log is not divided into boots"))
	}
	pod, err := logs.OpenPod(layout.PodLogs, name)
	if err != nil {
		return withStatus(codes.NotFound, err)
	}
	ctx := call.stream.Context()
	for range retry.Poll(ctx, podLogInterval) {
		if err := pod.Read(call.send); err != nil {
			return err
		}
		if !call.request.GetFollow() {
			break
		}
	}
	return ctx.Err()
}

func (s *server) sendPreviousLog(call logCall, name string) error {
	archive, ok := s.api.Archive.Peek(s.service)
	if !ok {
		return s.unavailable(logsService)
	}
	entries, err := archive.Previous(name)
	if errors.Is(err, logs.ErrNoPreviousBoot) {
		return withStatus(codes.NotFound, err)
	}
	if err != nil {
		return err
	}
	for i, entry := range entries { // some were saved before that boot knew the secrets
		entries[i].Message = s.api.Logs.Scrub(entry.Message)
	}
	return call.send(entries)
}
