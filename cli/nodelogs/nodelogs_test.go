package nodelogs

import (
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/nodetest"
)

// A flakyNode sends one entry on each call. It drops the first call, restarts after the second, and denies the third.
type flakyNode struct {
	*nodetest.Node
	calls atomic.Int32
}

func (n *flakyNode) Logs(r *nodev1.LogsRequest, stream nodev1.Node_LogsServer) error {
	n.Record(r.GetSince().AsTime().Format("05.000000000"))
	call := n.calls.Add(1)
	entry := &nodev1.LogEntry{Time: timestamppb.New(time.Unix(int64(call), 0)), Severity: "info", Message: "a\x1bb"}
	if err := stream.Send(&nodev1.LogsResponse{Entries: []*nodev1.LogEntry{entry}}); err != nil {
		return err
	}
	switch call {
	case 2:
		n.NewBoot()
	case 3:
		return status.Error(codes.PermissionDenied, "enough")
	}
	return status.Error(codes.Unavailable, "gone")
}

func TestFollowingResumesAfterTheLastEntryAndAfreshAfterARestart(t *testing.T) {
	fake := nodetest.NewCluster(t)
	fake.Add(&flakyNode{Node: nodetest.Controller("a")})
	var out strings.Builder
	nodetest.WantError(t, Print(t.Context(), fake.Conn(), &out, "kubelet", Options{Follow: true}), "enough")
	fake.WantEvents("a: 00.000000000", "a: 01.000000001", "a: 00.000000000")
	if strings.Count(out.String(), "\n") != 3 || strings.Contains(out.String(), "\x1b") {
		t.Errorf("it printed %q", out.String())
	}
	if !strings.Contains(fake.Said(), "a has restarted") {
		t.Errorf("it said %q", fake.Said())
	}
}

func TestADurationCountsBackFromTheNodesClock(t *testing.T) {
	fake, node := nodetest.NewCluster(t), &flakyNode{Node: nodetest.Controller("a")}
	fake.Add(node)
	node.Edit(func(s *nodev1.StatusResponse) { s.Time = timestamppb.New(time.Unix(50, 0)) })
	err := Print(t.Context(), fake.Conn(), io.Discard, "kubelet", Options{Since: Moment{Ago: 20 * time.Second}})
	nodetest.WantError(t, err, "gone")
	fake.WantEvents("a: 30.000000000")
}

type emptyNode struct{ *nodetest.Node }

func (emptyNode) Logs(*nodev1.LogsRequest, nodev1.Node_LogsServer) error {
	return nodetest.Refusal(codes.NotFound, reason.UnknownService, "no such log")
}

func TestLogsOfNoServiceAreSuggestedToo(t *testing.T) {
	fake := nodetest.NewCluster(t)
	fake.Add(emptyNode{nodetest.Controller("a")})
	nodetest.WantError(t, Print(t.Context(), fake.Conn(), io.Discard, "dmesg", Options{Follow: true}), "\n  kernel  ")
	nodetest.WantError(t, Print(t.Context(), fake.Conn(), io.Discard, "pod/a/kernel", Options{}), "no such log")
}
