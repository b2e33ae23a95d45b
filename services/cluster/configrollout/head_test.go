package configrollout

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// play rolls revision 2 out, and returns the nodes that it waited for, in turn. A name says what its
// node is: c a controller, u undisturbed, x not connected, ! undoes the change, ? never reports.
func play(t *testing.T, names string) (string, Head) {
	var nodes []participant
	for name := range strings.FieldsSeq(names) {
		nodes = append(nodes, participant{
			name:       name,
			controller: name[0] == 'c',
			disturbed:  name[0] != 'u',
			connected:  name[0] != 'x',
		})
	}
	h, turns := Head{Base: 1, Target: 2, History: []Revision{{Number: 1}, {Number: 2, State: RollingOut}}}, ""
	for h.Target != 0 {
		next, moved := h.next(nodes, false)
		if !moved {
			turns += fmt.Sprint(h.Busy())
			for i, p := range nodes {
				switch number := h.revisionFor(p.name); {
				case !slices.Contains(h.Busy(), p.name) || strings.HasSuffix(p.name, "?"):
				case strings.HasSuffix(p.name, "!"):
					nodes[i].report = nodeconfig.Report{Revision: 1, Undone: 2, Cause: "it broke"}
				default:
					nodes[i].report = nodeconfig.Report{Revision: number, Settled: true}
				}
			}
			next, moved = h.next(nodes, strings.Contains(fmt.Sprint(h.Busy()), "?"))
			if !moved {
				t.Fatalf("%s is stuck after %s", names, turns)
			}
		}
		h = next
	}
	return turns, h
}

func TestWavesGoOutInOrderAndComeBackInReverse(t *testing.T) {
	for names, want := range map[string]string{
		"w1 c1 u1 w2 c2 w3 w4 w5 u2 x1": "[c1][c2][w1][w2][w3 w4][w5][u1 u2] 2 applied 1 ",
		"c1! c2 c3 w1":                  "[c1!] 1 undone 0 c1! undid it: it broke",
		"c1 c2 w1 w2! w3":               "[c1][c2][w1][w2!][w1][c2][c1] 1 undone 0 w2! undid it: it broke",
		"c1 c2? c3":                     "[c1][c2?][c2?][c1] 1 undone 0 c2? did not report in time",
	} {
		turns, h := play(t, names)
		newest := h.newest()
		got := fmt.Sprintf("%s %d %s %d %s", turns, h.Base, newest.State, newest.Missed, newest.Cause)
		if got != want {
			t.Errorf("%s:\n got %s\nwant %s", names, got, want)
		}
	}
}
