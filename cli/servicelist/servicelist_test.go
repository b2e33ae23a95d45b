package servicelist

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/cli/nodetest"
)

func sample() []Service {
	return []Service{
		{Name: "node-api", Group: "Management", State: "running", Description: "Serves the node API"},
		{Name: "clock", Group: "Network", State: "running", Description: "Keeps the clock right by NTP"},
		{Name: "state", Group: "Machine", State: "failed", Description: "Mounts it", Cause: "bad", Reason: "Broken"},
		{Name: "defrag", Group: "Controller", State: "off", Description: "Compacts etcd", Needs: []string{"state"}},
		{Name: "consensus", Group: "Controller", State: "running", Description: "Runs etcd", Needs: []string{"state"}},
		{Name: "kubelet", Group: "Novel", State: "running", PID: 7, Needs: []string{"state", "defrag"}},
	}
}

func TestServicesAreListedUnderTheirGroupsInTheOrderOfABoot(t *testing.T) {
	const want = `SERVICE      STATE    FOR  PID  RESTARTS  DESCRIPTION

Machine
  state      failed   0s   -    0         Mounts it
      Broken: bad

Network
  clock      running  0s   -    0         Keeps the clock right by NTP

Controller
  defrag     off      0s   -    0         Compacts etcd
  consensus  running  0s   -    0         Runs etcd

Management
  node-api   running  0s   -    0         Serves the node API

Novel
  kubelet    running  0s   7    0
`
	var out strings.Builder
	nodetest.Must(t, WriteGroups(&out, sample(), 0))
	if out.String() != want {
		t.Errorf("the table is:\n%s", out.String())
	}
}

func TestTheWidestServiceFits120ColumnsAndItsCauseIsWrappedOnlyOnRequest(t *testing.T) {
	cause := strings.Repeat("waits for something, ", 20) + "which has failed"
	services := []Service{{
		Name:        "controller-manager",
		Group:       "Kubernetes",
		State:       "degraded",
		PID:         99999,
		Description: strings.Repeat("d", 64),
		Cause:       cause,
		age:         119 * time.Minute,
	}}
	var wrapped, whole strings.Builder
	nodetest.Must(t, WriteGroups(&wrapped, services, 120))
	for line := range strings.SplitSeq(wrapped.String(), "\n") {
		if len(line) > 120 {
			t.Errorf("this has %d columns: %s", len(line), line)
		}
	}
	nodetest.Must(t, WriteGroups(&whole, services, 0))
	if !strings.Contains(whole.String(), cause) {
		t.Errorf("a script would not find the cause in:\n%s", whole.String())
	}
}

func TestANodeThatSendsNoGroupsGetsAPlainTable(t *testing.T) {
	const want = "SERVICE  STATE    FOR  PID  RESTARTS  REMARK\n" +
		"clock    running  0s   -    1         synced; last failure: no answer\n"
	var out strings.Builder
	old := []Service{{Name: "clock", State: "running", Restarts: 1, Detail: "synced", LastError: "no answer"}}
	nodetest.Must(t, WriteGroups(&out, old, 120))
	if out.String() != want {
		t.Errorf("the table is:\n%s", out.String())
	}
}

func TestWhatANodeSendsCannotDriveTheTerminal(t *testing.T) {
	const hostile = "\x1b[2J\nx"
	var out strings.Builder
	services := []Service{{Name: hostile, Group: hostile, Description: hostile, Cause: hostile}}
	nodetest.Must(t, WriteGroups(&out, services, 0))
	if strings.Contains(out.String(), "\x1b") || strings.Count(out.String(), "\n") != 5 {
		t.Errorf("the table is %q", out.String())
	}
}

func TestTheTreeHasEachServiceUnderItsDeepestNeed(t *testing.T) {
	var out strings.Builder
	nodetest.Must(t, WriteTree(&out, sample()))
	lines := strings.Split(out.String(), "\n")
	for i, want := range []string{"node-api", "clock", "state", "├─defrag", "│ └─kubelet", "└─consensus"} {
		if !strings.HasPrefix(lines[i+1], want+" ") {
			t.Errorf("line %d should begin with %q:\n%s", i+1, want, out.String())
		}
	}
}

func TestTheNearestServicesAreFoundByNameAndDescription(t *testing.T) {
	for name, want := range map[string]string{
		"etcd":     "consensus defrag",
		"kublet":   "kubelet",
		"Kubelet":  "kubelet",
		"ntp":      "clock",
		"api":      "node-api",
		"postgres": "",
		"e":        "",
	} {
		var got []string
		for _, s := range nearest(name, sample()) {
			got = append(got, s.Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s is near %q, want %q", name, got, want)
		}
	}
}

// A refusingNode has one service, and refuses every restart.
type refusingNode struct {
	*nodetest.Node
	refusal error
}

func (refusingNode) ListServices(context.Context, *nodev1.ListServicesRequest) (*nodev1.ListServicesResponse, error) {
	return &nodev1.ListServicesResponse{Services: []*nodev1.Service{{Name: "consensus"}}}, nil
}

func (n refusingNode) RestartService(
	context.Context, *nodev1.RestartServiceRequest,
) (*nodev1.RestartServiceResponse, error) {
	return nil, n.refusal
}

func TestOnlyAnUnknownNameGetsSuggestions(t *testing.T) {
	const suggested, own = `there is no service "etcd"; the nearest are:` + "\n  consensus\n", "the node's own words"
	unknown := nodetest.Refusal(codes.NotFound, reason.UnknownService, own)
	for _, c := range []struct {
		name    string
		refusal error
		want    string
	}{
		{"etcd", unknown, suggested},
		{"etcd", status.Error(codes.NotFound, own), suggested},
		{"postgres", unknown, own},
		{"consensus", status.Error(codes.NotFound, own), own},
		{"etcd", nodetest.Refusal(codes.NotFound, reason.NotFound, own), own},
		{"etcd", status.Error(codes.PermissionDenied, own), own},
	} {
		fake := nodetest.NewCluster(t)
		fake.Add(refusingNode{Node: nodetest.Controller("a"), refusal: c.refusal})
		nodetest.WantError(t, Restart(t.Context(), fake.Conn(), c.name, false), c.want)
	}
}
