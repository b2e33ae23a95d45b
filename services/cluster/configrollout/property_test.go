package configrollout

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// A rolloutModel is a rollout of revision 2 to nodes that come, go, report and fail at random.
type rolloutModel struct {
	*rapid.T
	head  Head
	nodes []participant
	// breaks has the nodes on which the revision fails its trial.
	breaks map[string]bool
	// mustUndo says that the driver has been shown a failure.
	mustUndo bool
}

func drawRollout(t *rapid.T) *rolloutModel {
	history := []Revision{{Number: 1, State: Applied}, {Number: 2, State: RollingOut}}
	m := &rolloutModel{T: t, head: Head{Base: 1, Target: 2, History: history}, breaks: map[string]bool{}}
	for i := range rapid.IntRange(1, 10).Draw(t, "nodes") {
		p := participant{
			name:       fmt.Sprint("n", i),
			controller: rapid.Bool().Draw(t, "controller"),
			connected:  true,
			disturbed:  rapid.IntRange(0, 3).Draw(t, "disturbed") < 3,
		}
		m.breaks[p.name] = p.disturbed && rapid.IntRange(0, 15).Draw(t, "breaks") == 7
		m.nodes = append(m.nodes, p)
	}
	return m
}

// pull has a node take the revision that the head has for it, and report.
func (m *rolloutModel) pull(p *participant) {
	wanted := m.head.revisionFor(p.name)
	switch {
	case !p.connected:
	case wanted == 2 && m.breaks[p.name]:
		p.report = nodeconfig.Report{Revision: 1, Undone: 2}
	default:
		p.report = nodeconfig.Report{Revision: wanted, Undone: p.report.Undone, Settled: true}
	}
}

// step moves the head on, and checks the move.
func (m *rolloutModel) step(overdue bool) {
	before := m.head
	stateBefore := before.newest().State
	m.head, _ = before.next(m.nodes, overdue)
	if before.newest().State != stateBefore {
		m.Fatal("a step changed the head that it was given")
	}
	m.mustUndo = m.mustUndo || stateBefore == Undoing
	for _, p := range m.nodes {
		m.mustUndo = m.mustUndo || p.report.Undone == 2
	}
	advanced := len(m.head.Waves) > len(before.Waves) || m.head.Base == 2
	if !advanced {
		return
	}
	if m.mustUndo {
		m.Fatalf("the rollout went on after a failure: %+v", m.head)
	}
	for _, p := range m.nodes {
		if p.disturbed && before.revisionFor(p.name) == 2 && p.report.Revision != 2 {
			m.Fatalf("the rollout went on before %s had kept the revision", p.name)
		}
		if p.disturbed && p.controller && slices.Contains(m.head.Busy(), p.name) && len(m.head.Busy()) > 1 {
			m.Fatalf("the controller %s restarts together with others: %v", p.name, m.head.Busy())
		}
		if m.head.Base == 2 && p.connected && before.revisionFor(p.name) != 2 {
			m.Fatalf("the rollout ended without %s", p.name)
		}
	}
}

func TestARolloutIsCautiousAndAlwaysEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawRollout(t)
		for _, event := range rapid.SliceOfN(rapid.IntRange(0, 19), 20, 200).Draw(t, "events") {
			p := &m.nodes[rapid.IntRange(0, len(m.nodes)-1).Draw(t, "node")]
			switch {
			case m.head.Target == 0:
			case event < 10:
				m.pull(p)
			case event < 18:
				m.step(event == 13)
			default:
				p.connected = !p.connected
			}
		}
		for round := 0; m.head.Target != 0; round++ {
			if round > 2*len(m.nodes)+3 {
				t.Fatalf("the rollout does not end: %+v", m.head)
			}
			for i := range m.nodes {
				m.nodes[i].connected = true
				m.pull(&m.nodes[i])
			}
			m.step(false)
		}
		wantState, wantBase := Applied, int64(2)
		if m.mustUndo {
			wantState, wantBase = Undone, 1
		}
		if m.head.newest().State != wantState || m.head.Base != wantBase || len(m.head.Waves) > 0 {
			t.Fatalf("it should be %s, and the head is %+v", wantState, m.head)
		}
	})
}
