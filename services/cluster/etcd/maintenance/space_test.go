package maintenance

import (
	"testing"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestOneMemberDefragmentsAtATime(t *testing.T) {
	well, busy := membership.Presence{Quorate: true}, membership.Presence{Quorate: true, Defragmenting: true}
	for name, c := range map[string]struct {
		a, c                   membership.Presence
		urgent, agreeing, want bool
	}{
		"all are idle":                  {a: well, c: well, want: true},
		"a later one asks too":          {a: well, c: busy, agreeing: true, want: true},
		"an earlier one asks too":       {a: busy, c: well, agreeing: true},
		"a later one has not given way": {a: well, c: busy, urgent: true},
		"one is away":                   {a: well},
		"one is away, and it is urgent": {a: well, urgent: true, want: true},
	} {
		v := membership.View{
			Self:     "b",
			Presence: map[string]membership.Presence{"a": c.a, "b": busy, "c": c.c},
			List: membership.List{
				Members: map[string]*membership.Member{
					"a": {Name: "a", EtcdID: "1"},
					"b": {Name: "b", EtcdID: "2"},
					"c": {Name: "c", EtcdID: "3"},
				},
			},
		}
		if got := mayDefragment(v, c.urgent, c.agreeing); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
