package clitest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// Await repeats a command until it succeeds, and has want somewhere in its output. It is for logs and
// other free text. In a table, "connected" is also found in "disconnected": use [AwaitRows] there.
func (c CLI) Await(t testing.TB, want string, args ...string) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		out, err := c.Try(t.Context(), args...)
		if err == nil && !strings.Contains(out, want) {
			return fmt.Errorf("keelson %s printed no %q:\n%s", strings.Join(args, " "), want, out)
		}
		return err
	})
}

// AwaitOutput repeats a command until it succeeds, and prints exactly want, apart from white space around it.
func (c CLI) AwaitOutput(t testing.TB, want string, args ...string) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		out, err := c.Try(t.Context(), args...)
		if err == nil && strings.TrimSpace(out) != want {
			return fmt.Errorf("keelson %s printed %q, not %q", strings.Join(args, " "), out, want)
		}
		return err
	})
}

// AwaitJSONPath waits until a template such as "{.status.phase}" yields exactly want.
// The object is given as the arguments of "kubectl get".
func (c CLI) AwaitJSONPath(t testing.TB, want, template string, object ...string) {
	t.Helper()
	c.AwaitOutput(t, want, slices.Concat([]string{"kubectl", "get"}, object, []string{"-o", "jsonpath=" + template})...)
}

// AwaitRows repeats a command with -o json until it succeeds with rows that meet a condition, and returns them.
func AwaitRows[Row any](t testing.TB, c CLI, wanted func([]Row) bool, args ...string) (rows []Row) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() (err error) {
		rows, err = TryRows[Row](t.Context(), c, args...)
		if err == nil && !wanted(rows) {
			return fmt.Errorf("keelson %s printed other rows than are awaited: %+v", strings.Join(args, " "), rows)
		}
		return err
	})
	return rows
}

// AwaitRow is [AwaitRows] for a condition that one row must meet. It returns the first that does.
func AwaitRow[Row any](t testing.TB, c CLI, wanted func(Row) bool, args ...string) Row {
	t.Helper()
	rows := AwaitRows(t, c, func(rows []Row) bool { return slices.ContainsFunc(rows, wanted) }, args...)
	return rows[slices.IndexFunc(rows, wanted)]
}

// AwaitService waits until a service is as wanted. The node API must answer throughout.
func (c CLI) AwaitService(t testing.TB, name string, wanted func(Service) bool) (s Service) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		s = c.Services(t)[name]
		if !wanted(s) {
			return fmt.Errorf("%s is %+v", name, s)
		}
		return nil
	})
	return s
}

// AwaitReady waits until every node answers, and all of its services run.
func (c CLI) AwaitReady(t testing.TB) {
	t.Helper()
	AwaitRows(t, c, allReady, "status")
}

// AwaitNodeReady waits until all of one node's services run, whatever becomes of the other nodes.
func (c CLI) AwaitNodeReady(t testing.TB, name string) {
	t.Helper()
	AwaitRows(t, c, allReady, "--node", name, "status")
}

// AwaitAllReady waits until there are so many nodes, all of them ready and connected to every controller.
func (c CLI) AwaitAllReady(t testing.TB, count int) {
	t.Helper()
	AwaitRows(t, c, func(nodes []Status) bool { return allConnected(nodes, count) }, "status")
}

// AwaitThreeVoters is [CLI.AwaitAllReady], and also waits until etcd has a leader, two followers and room.
func (c CLI) AwaitThreeVoters(t testing.TB, count int) {
	t.Helper()
	AwaitRows(t, c, func(nodes []Status) bool { return allConnected(nodes, count) && threeVoters(nodes) }, "status")
}

// AwaitMember waits until a member's state is connected, disconnected or leaving.
func (c CLI) AwaitMember(t testing.TB, name, state string) Member {
	t.Helper()
	return AwaitRow(t, c, func(m Member) bool { return m.Name == name && m.State == state }, "nodes", "list")
}

// AwaitLeader returns etcd's leader, once it also serves, and so holds the virtual IP.
func (c CLI) AwaitLeader(t testing.TB) string {
	t.Helper()
	return AwaitRow(t, c, func(m Member) bool { return m.EtcdLeader && m.VirtualIP }, "nodes", "list").Name
}

// Warns reports whether one of the node's warnings has text in it.
func (s Status) Warns(text string) bool {
	return slices.ContainsFunc(s.Warnings, func(warning string) bool { return strings.Contains(warning, text) })
}

// HasProblem reports whether one of the node's problems has text in it.
func (s Status) HasProblem(text string) bool {
	return slices.ContainsFunc(s.Problems, func(problem string) bool { return strings.Contains(problem, text) })
}

// HasReason reports whether one of the node's problems or warnings has a code.
func (s Status) HasReason(code reason.Code) bool {
	hasCode := func(c Condition) bool { return c.Reason == code }
	return slices.ContainsFunc(s.ProblemDetails, hasCode) || slices.ContainsFunc(s.WarningDetails, hasCode)
}

// MissesAController reports whether the node warns of a controller that is disconnected.
// The first release says so only in words.
func (s Status) MissesAController() bool {
	return s.HasReason(reason.ControllerDisconnected) || s.Warns("out of touch")
}

func allReady(nodes []Status) bool {
	return len(nodes) > 0 && !slices.ContainsFunc(nodes, func(s Status) bool { return s.State != "ready" })
}

func allConnected(nodes []Status, count int) bool {
	return len(nodes) == count && allReady(nodes) && !slices.ContainsFunc(nodes, Status.MissesAController)
}

func threeVoters(nodes []Status) bool {
	etcdStates := map[string]int{}
	for _, s := range nodes {
		if s.HasReason(reason.EtcdNearQuota) || s.Warns("near its quota") { // the first release sends no codes
			return false
		}
		etcdStates[s.Etcd]++
	}
	return etcdStates["leader"] == 1 && etcdStates["follower"] == 2
}
