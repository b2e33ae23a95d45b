package membership

import (
	"fmt"
	"strings"
	"testing"

	"github.com/keelson-os/keelson/api/reason"
)

func TestWhoMayStopAndWhoMayLeaveEtcd(t *testing.T) {
	for _, c := range []struct {
		voters, up  string
		stop, leave reason.Code
	}{
		{"a", "a", "", reason.LastController},
		{"ab", "ab", reason.QuorumAtRisk, ""},
		{"abc", "abc", "", ""},
		{"abc", "ab", reason.QuorumAtRisk, reason.QuorumAtRisk},
		{"abc", "bc", "", ""},
		{"abc", "a", "", reason.QuorumAtRisk},
		{"abcde", "abcd", "", ""},
	} {
		v := viewOf(c.voters, c.up)
		stop, leave := reason.Of(v.CheckStop("a")), reason.Of(v.checkLeaveEtcd("a"))
		if stop != c.stop || leave != c.leave {
			t.Errorf("with %s of %s up, a stop of a gives %q and its leaving %q", c.up, c.voters, stop, leave)
		}
	}
}

func TestTheActiveControllerIsTheLeaderIfThatServes(t *testing.T) {
	for _, c := range []struct{ leader, serving, before, want string }{
		{"b", "abc", "a", "b"},
		{"b", "ac", "c", "a"},
		{"", "abc", "c", "c"},
		{"", "ab", "c", "a"},
		{"b", "", "b", ""},
	} {
		v := viewOf("abc", "")
		for name := range v.Members {
			v.Presence[name] = Presence{Quorate: true, Leader: c.leader, Serving: strings.Contains(c.serving, name)}
		}
		v.Active = c.before
		v.chooseActive()
		if v.Active != c.want {
			t.Errorf("%+v: the active controller is %q", c, v.Active)
		}
	}
}

func TestControllersTakeARotationsStepOneAtATimeAndFirst(t *testing.T) {
	v := viewOf("abc", "ab")
	v.Members["w"], v.Members["x"] = &Member{Name: "w"}, &Member{Name: "x"}
	v.Members["gone"] = &Member{Name: "gone", Leaving: true}
	v.Connected = map[string]bool{"w": true}
	v.Keys.Rotation.Step = 1
	for _, want := range []string{"[a] [c]", "[b] [c]", "[c] [c]", "[w x] [x]", "[] []"} {
		if got := fmt.Sprint(v.Due(), v.HeldUpBy()); got != want {
			t.Fatalf("due and holding it up are %s, and should be %s", got, want)
		}
		for _, name := range v.Due() {
			v.Members[name].Step = 1
		}
	}
}
