package membership

import (
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/config"
)

func TestEachEraIsLaterThanAllBefore(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	first := NextRecoveryEpoch(5000, now)
	for name, later := range map[string]int64{"the same backup again": NextRecoveryEpoch(5000, now.Add(time.Hour)), "with a clock that is behind": NextRecoveryEpoch(first+9, time.Unix(0, 0))} {
		if r := (List{Revision: later}); later < first+eraLength || later > 1<<53 || !r.uncommitted() {
			t.Errorf("%s: %d follows %d", name, later, first)
		}
	}
}

func TestARefounderTakesAControllersPlaceAndNoWorkers(t *testing.T) {
	old := List{Revision: 9, Members: map[string]*Member{
		"a": {Name: "a", Key: []byte("a"), Roles: []string{config.Controller}, Index: 1, EtcdID: "1", Voter: true},
		"b": {Name: "b", Key: []byte("b"), Roles: []string{config.Controller}, Index: 0, EtcdID: "2", Voter: true},
		"w": {Name: "w", Key: []byte("w"), Roles: []string{config.Worker}, Index: 2},
	}}
	refound := func(name string) (List, error) {
		return old.Recovered(eraLength, Member{Name: name, Key: []byte("new"), EtcdID: "3"}, []string{"10.244.0.0/16"})
	}
	for name, slot := range map[string]int{"a": 1, "new": 3} {
		r, err := refound(name)
		if seated := r.Where(
			(*Member).InEtcd,
		); err != nil || len(seated) != 1 || len(r.Voters()) != 1 || seated[0].Name != name || seated[0].Index != slot ||
			!r.Members["b"].Has(config.Controller) {
			t.Errorf("as %s, these are seated: %+v, %v", name, seated, err)
		}
	}
	if _, err := refound(
		"w",
	); err == nil || !strings.Contains(err.Error(), "one of the cluster's workers") ||
		len(old.Voters()) != 2 {
		t.Errorf("as a worker: %v", err)
	}
}
