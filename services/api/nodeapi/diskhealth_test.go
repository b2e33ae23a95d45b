package nodeapi

import (
	"strings"
	"testing"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/smart"
)

func TestADisksHealthIsListedAndOnlyAProblemIsAWarning(t *testing.T) {
	reports := []smart.Report{
		{Drive: drives.Drive{Name: "sda"}, Health: smart.OK, Wear: new(0), Celsius: new(31)},
		{Drive: drives.Drive{Name: "sdb", Serial: "S2"}, Health: smart.Failing, Problem: "it is no longer reliable"},
		{Drive: drives.Drive{Name: "sdc"}, Health: smart.Warning, Problem: "it does not answer"},
		{Drive: drives.Drive{Name: "sdd"}, Health: smart.Asleep},
		{Drive: drives.Drive{Name: "vda"}, Health: smart.Unknown},
	}
	rows := []*nodev1.Disk{{Name: "sda"}, {Name: "sda1"}, {Name: "sdb"}}
	addHealth(rows, reports)
	for i, want := range []string{"ok,0%,31C,", ",,,", "failing,,,it is no longer reliable"} {
		r := rows[i]
		if got := strings.Join([]string{r.Health, r.Wear, r.Temperature, r.Problem}, ","); got != want {
			t.Errorf("%s has %q, want %q", r.Name, got, want)
		}
	}
	found := healthWarnings(reports)
	if len(found) != 2 || found[0].code != reason.DiskFailing || found[1].code != reason.DiskNeedsAttention ||
		!strings.Contains(found[0].message, `serial="S2"`) {
		t.Errorf("the warnings are %+v", found)
	}
}
