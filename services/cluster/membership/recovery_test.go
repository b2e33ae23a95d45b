package membership

import (
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
)

func TestEachRecoveryEpochIsLaterThanAllBefore(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	first := NextRecoveryEpoch(5000, now)
	for name, later := range map[string]int64{
		"the same backup again":       NextRecoveryEpoch(5000, now.Add(time.Hour)),
		"with a clock that is behind": NextRecoveryEpoch(first+9, time.Unix(0, 0)),
	} {
		list := List{Revision: later}
		if later < first+epochLength || later > 1<<53 || !list.uncommitted() {
			t.Errorf("%s: %d follows %d", name, later, first)
		}
	}
}

func TestARecoveringNodeReplacesAControllerButNoWorker(t *testing.T) {
	old := List{Revision: 9, Members: map[string]*Member{
		"a": {Name: "a", Key: []byte("a"), Roles: []string{config.Controller}, Index: 1, EtcdID: "1", Voter: true},
		"b": {Name: "b", Key: []byte("b"), Roles: []string{config.Controller}, Index: 0, EtcdID: "2", Voter: true},
		"w": {Name: "w", Key: []byte("w"), Roles: []string{config.Worker}, Index: 2},
	}}
	recoverAs := func(name string) (List, error) {
		self := Member{Name: name, Key: []byte("new"), EtcdID: "3"}
		return old.Recovered(epochLength, self, []string{"10.244.0.0/16"})
	}
	for name, index := range map[string]int{"a": 1, "new": 3} {
		list, err := recoverAs(name)
		inEtcd := list.Where((*Member).InEtcd)
		if err != nil || len(inEtcd) != 1 || len(list.Voters()) != 1 {
			t.Fatalf("as %s, these are in etcd: %+v, %v", name, inEtcd, err)
		}
		if inEtcd[0].Name != name || inEtcd[0].Index != index || !list.Members["b"].Has(config.Controller) {
			t.Errorf("as %s, the node is %+v, and b is %+v", name, inEtcd[0], list.Members["b"])
		}
	}
	_, err := recoverAs("w")
	if err == nil || !strings.Contains(err.Error(), "one of the cluster's workers") || len(old.Voters()) != 2 {
		t.Errorf("as a worker: %v", err)
	}
}

// viewOf returns the view of the controller a. Each letter is a voter, and those in up work.
func viewOf(voters, up string) View {
	v := View{Self: "a", Presence: map[string]Presence{}}
	v.Revision, v.Members, v.Records = 5, map[string]*Member{}, map[string]*Record{}
	for name := range strings.SplitSeq(voters, "") {
		v.Members[name] = &Member{Name: name, Roles: []string{config.Controller}, EtcdID: "id-" + name, Voter: true}
		v.Records[name] = &Record{Name: name}
	}
	for name := range strings.SplitSeq(up, "") {
		v.Presence[name] = Presence{Quorate: true}
	}
	return v
}

func TestARecoveryIsAllowedOnlyWithoutAQuorum(t *testing.T) {
	calledByB := func(v *View) { v.Connected = map[string]bool{"b": true} }
	damaged := func(name string) func(*View) {
		return func(v *View) { v.Presence[name] = Presence{Damaged: "id-" + name} }
	}
	for name, c := range map[string]struct {
		voters, up string
		change     func(*View)
		want       reason.Code
	}{
		"the only controller":   {"a", "a", nil, ""},
		"one of three":          {"abc", "a", nil, ""},
		"half":                  {"abcd", "ab", nil, ""},
		"two of three":          {"abc", "ab", nil, reason.QuorumNotLost},
		"the second only calls": {"abc", "a", calledByB, reason.QuorumNotLost},
		"the second is damaged": {"abc", "ab", damaged("b"), ""},
		"damaged itself":        {"abc", "a", damaged("a"), reason.CannotRecoverHere},
		"a learner":             {"abc", "a", func(v *View) { v.Members["a"].Voter = false }, reason.CannotRecoverHere},
		"a clone":               {"abc", "a", func(v *View) { v.Clone = "of a" }, reason.CannotRecoverHere},
		"no member":             {"bc", "", nil, reason.CannotRecoverHere},
	} {
		v := viewOf(c.voters, c.up)
		if c.change != nil {
			c.change(&v)
		}
		if err := v.CheckRecovery(); reason.Of(err) != c.want || (err == nil) != (c.want == "") {
			t.Errorf("%s: the error is %v, with the code %q", name, err, reason.Of(err))
		}
	}
}
