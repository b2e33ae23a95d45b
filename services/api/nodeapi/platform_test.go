package nodeapi

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/node/platform"
)

func TestAPlatformsFaultsAreWarnedOf(t *testing.T) {
	instance := platform.Instance{Platform: config.NoCloud}
	all := []graph.Status{
		{Name: platform.Name, State: graph.Running},
		{Name: platform.DutiesName, State: graph.Running},
	}
	if found := platformWarnings(instance, all); len(found) != 0 {
		t.Errorf("with no fault: %v", found)
	}
	instance.Ignored, all[0].Detail, all[1].Detail = []string{"wifis"}, "cannot learn", "cannot report"
	var got []reason.Code
	for _, c := range platformWarnings(instance, all) {
		got = append(got, c.code)
	}
	want := []reason.Code{reason.MetadataUnavailable, reason.PlatformDutyFailing, reason.PlatformSettingIgnored}
	if !slices.Equal(got, want) {
		t.Errorf("it warns of %v", got)
	}
}
