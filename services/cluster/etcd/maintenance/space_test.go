package maintenance

import (
	"testing"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

func TestOnlyAnUrgentDefragmentationGoesAheadWhileAMemberIsAway(t *testing.T) {
	idle := membership.Presence{Quorate: true}
	for name, c := range map[string]struct {
		a, c         membership.Presence
		urgent, want bool
	}{
		"all are there":                 {a: idle, c: idle, want: true},
		"one is away":                   {a: idle},
		"one is away, and it is urgent": {a: idle, urgent: true, want: true},
	} {
		v := membership.View{
			Self:     "b",
			Presence: map[string]membership.Presence{"a": c.a, "b": idle, "c": c.c},
			List: membership.List{
				Members: map[string]*membership.Member{
					"a": {Name: "a", EtcdID: "1"},
					"b": {Name: "b", EtcdID: "2"},
					"c": {Name: "c", EtcdID: "3"},
				},
			},
		}
		if got := mayDefragment(v, c.urgent); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestWhenADefragmentationIsWorthItAndWhenToWarn(t *testing.T) {
	for name, c := range map[string]struct {
		size, used     int64
		wasteful, warn bool
	}{
		"small":                 {size: 40, used: 1},
		"mostly free":           {size: 300, used: 100, wasteful: true},
		"mostly used":           {size: 700, used: 400},
		"tight, with some free": {size: 850, used: 750, wasteful: true},
		"tight, and all used":   {size: 850, used: 840, warn: true},
	} {
		s := space{size: c.size, used: c.used, quota: 1000}
		if s.wasteful() != c.wasteful || (s.warning() != "") != c.warn {
			t.Errorf("%s: wasteful is %t, and the warning %q", name, s.wasteful(), s.warning())
		}
	}
}
