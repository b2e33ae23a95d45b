package wait

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/nodetest"
)

func TestAPollEndsWithItsCheckItsLimitOrItsContext(t *testing.T) {
	for name, test := range map[string]struct {
		doneAt, failAt int
		deadline       time.Duration
		want           error
		wantChecks     int
	}{
		"done":      {doneAt: 2, deadline: time.Hour, wantChecks: 2},
		"failed":    {failAt: 2, deadline: time.Hour, want: io.EOF, wantChecks: 2},
		"too late":  {deadline: time.Hour, want: ErrTimeout, wantChecks: 4},
		"last look": {doneAt: 4, deadline: time.Hour, wantChecks: 4},
		"cancelled": {deadline: Interval / 2, want: context.DeadlineExceeded, wantChecks: 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), test.deadline)
			defer cancel()
			checks := 0
			err := Within(ctx, 2*Interval, func() (bool, error) {
				checks++
				if checks == test.failAt {
					return false, io.EOF
				}
				return checks == test.doneAt, nil
			})
			if !errors.Is(err, test.want) || checks != test.wantChecks {
				t.Errorf("%s: %v after %d checks", name, err, checks)
			}
		})
	}
}

// A restartingNode begins another boot after its first few answers.
type restartingNode struct {
	*nodetest.Node
	answers atomic.Int32
}

func (n *restartingNode) Status(ctx context.Context, r *nodev1.StatusRequest) (*nodev1.StatusResponse, error) {
	if n.answers.Add(1) == 3 {
		n.NewBoot()
	}
	return n.Node.Status(ctx, r)
}

func TestTheBootThatIsEndingDoesNotCount(t *testing.T) {
	c := nodetest.NewCluster(t)
	n := &restartingNode{Node: nodetest.Controller("a")}
	c.Add(n)
	var readyIn string
	w := Watch{Node: n.Address(), Timeout: time.Minute, OldBoot: n.Current().GetBootId()}
	w.Provided = func(s *nodev1.StatusResponse) bool {
		readyIn = s.GetBootId()
		return true
	}
	nodetest.Must(t, Ready(t.Context(), c.Conn(), w))
	if readyIn == w.OldBoot || c.Said() != "a: ready\n" {
		t.Errorf("it was ready in the boot %s, and said %q", readyIn, c.Said())
	}
}

func TestAWaitEndsWhenItsUserIsRevoked(t *testing.T) {
	c := nodetest.NewCluster(t)
	n := nodetest.Controller("a")
	c.Add(n)
	n.Revoked.Store(true)
	nodetest.WantError(
		t,
		Ready(t.Context(), c.Conn(), Watch{Node: n.Address(), Timeout: time.Minute}),
		"ada is revoked",
	)
}

func TestOnlyTheCodeOfARemovedNodeEndsTheWait(t *testing.T) {
	c := nodetest.NewCluster(t)
	n := nodetest.Worker("a")
	c.Add(n)
	n.Edit(func(s *nodev1.StatusResponse) {
		s.Ready, s.Problems = false, []string{"the cluster no longer accepts this node"}
	})
	p := &poller{Watch: Watch{Node: n.Address()}, cluster: c.Conn(), restarts: restartCounts{}}
	defer p.disconnect()
	if done, err := p.check(t.Context()); done || err != nil || p.cause != n.Current().GetProblems()[0] {
		t.Errorf("without a code: %t, %v, %q", done, err, p.cause)
	}
	n.Edit(func(s *nodev1.StatusResponse) {
		s.Problems, s.ProblemDetails = []string{"gone"}, []*nodev1.Condition{{Reason: string(reason.NodeRemoved)}}
	})
	if _, err := p.check(t.Context()); reason.Of(err) != reason.NodeRemoved {
		t.Errorf("with the code: %v", err)
	}
}

func TestAWaitThatRunsOutSaysSo(t *testing.T) {
	c := nodetest.NewCluster(t)
	n := nodetest.Worker("a")
	c.Add(n)
	n.Edit(func(s *nodev1.StatusResponse) { s.Ready = false })
	err := Ready(t.Context(), c.Conn(), Watch{Node: n.Address(), Timeout: time.Millisecond})
	if reason.Of(err) != reason.WaitTimedOut {
		t.Errorf("the error is %v", err)
	}
}

func TestOnlyFailuresDuringTheWaitCountAgainstAService(t *testing.T) {
	first := restartCounts{}
	for _, step := range []struct {
		state    string
		restarts int32
		want     reason.Code
	}{
		{"failed", 100, ""},
		{"failed", 100 + maxRestarts - 1, ""},
		{"running", 100 + maxRestarts, ""},
		{"failed", 100 + maxRestarts, reason.ServiceFailed},
	} {
		err := first.check([]*nodev1.Service{{Name: "kubelet", State: step.state, Restarts: step.restarts}})
		if reason.Of(err) != step.want {
			t.Errorf("%+v: %v", step, err)
		}
	}
}

func TestAConsoleTellsOfStagesAndOfAFailedBoot(t *testing.T) {
	for line, want := range map[string]struct {
		stage string
		fails bool
	}{
		"[ 1.00] keelson: network: running":      {stage: "[ 1.00] network: running"},
		"[ 1.00] keelson: cannot start: no disk": {stage: "[ 1.00] cannot start: no disk", fails: true},
		"[ 1.00] keelson: crashes: Kernel panic": {stage: "[ 1.00] crashes: Kernel panic"},
		"[ 1.00] Kernel panic - not syncing":     {fails: true},
		"BdsDxe: failed to load Boot0001":        {fails: true},
		"BdsDxe: loading Boot0001":               {},
	} {
		if stage, err := parseConsoleLine(line); stage != want.stage || (err != nil) != want.fails {
			t.Errorf("%s: %q, %v", line, stage, err)
		}
	}
}

func TestAWaitEndsAtOnceIfTheClusterRefusesTheNodesVersion(t *testing.T) {
	c := nodetest.NewCluster(t)
	n := nodetest.Worker("a")
	c.Add(n)
	n.Edit(func(s *nodev1.StatusResponse) {
		s.Ready, s.Problems = false, []string{"identity: it is too new"}
		s.ProblemDetails = []*nodev1.Condition{{Reason: string(reason.VersionSkew)}}
	})
	err := Ready(t.Context(), c.Conn(), Watch{Node: n.Address(), Timeout: 10 * time.Second})
	if reason.Of(err) != reason.VersionSkew || err.Error() != "identity: it is too new" {
		t.Errorf("the error is %v", err)
	}
}
