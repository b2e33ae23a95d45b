package nodestatus

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/nodetest"
)

func TestProblemsAndWarningsAreShownWithTheirCodesIfTheNodeSendsAny(t *testing.T) {
	status := &nodev1.StatusResponse{Problems: []string{"p"}, Advice: []string{"wait"}, Warnings: []string{"w"}}
	want := []string{"a: problem: p", "  to do: wait", "a: warning: w"}
	if got := Of("a", status).Notes(); !slices.Equal(got, want) {
		t.Errorf("without codes, the notes are %q", got)
	}
	status.ProblemDetails = []*nodev1.Condition{{Reason: "Broken", Message: "p", Advice: "wait"}}
	status.WarningDetails = []*nodev1.Condition{{Reason: "Odd", Message: "w"}}
	want = []string{"a: problem: p", "  to do: wait", "  reason: Broken", "a: warning: w", "  reason: Odd"}
	if got := Of("a", status).Notes(); !slices.Equal(got, want) {
		t.Errorf("with codes, the notes are %q", got)
	}
}

func TestEveryNodeGetsARowThatSaysWhyItGivesNoStatus(t *testing.T) {
	fake := nodetest.NewCluster(t)
	off, revoking := nodetest.Worker("b"), nodetest.Worker("c")
	fake.Add(nodetest.Controller("a"), off, revoking)
	off.Stop()
	revoking.Revoked.Store(true)
	rows, err := List(t.Context(), fake.Conn())
	nodetest.WantError(t, err, "b is unreachable")
	if len(rows) != 3 || rows[0].State != Ready {
		t.Fatalf("the rows are %+v", rows)
	}
	if rows[1].State != Unreachable || rows[1].ProblemDetails[0].Reason != reason.NodeUnreachable {
		t.Errorf("the node that is off has %+v", rows[1])
	}
	if rows[2].State != Refused || rows[2].ProblemDetails[0].Reason != reason.UserRevoked {
		t.Errorf("the node that has revoked the user has %+v", rows[2])
	}
	if row := OfFailure("d", conn.ErrUnknownKey); row.State != Refused {
		t.Errorf("the node that does not know the user has %+v", row)
	}
}

func TestJSONHasNoNullsAndNoTimeThatTheNodeDidNotSend(t *testing.T) {
	text, err := json.Marshal(OfFailure("a", conn.ErrUnknownKey))
	nodetest.Must(t, err)
	if strings.Contains(string(text), "null") || strings.Contains(string(text), `"time"`) {
		t.Errorf("the row is %s", text)
	}
}
