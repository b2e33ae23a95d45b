package release

import (
	"testing"
	"time"
)

func TestAReleaseSurvivesItsFile(t *testing.T) {
	r := Release{Version: "1.2.3", KubernetesVersion: "v1.37.2", Built: time.Unix(1700000000, 0).UTC(), Stored: 4}
	if got, err := Parse(r.OSRelease()); got != r || err != nil {
		t.Errorf("it was read as %+v; error: %v", got, err)
	}
	for _, text := range []string{"", "KEELSON_BUILT=1\n", "KEELSON_STORED=1\n"} {
		if _, err := Parse([]byte(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestWhichReleaseMayComeNext(t *testing.T) {
	current := Release{KubernetesVersion: "v1.37.2", Stored: 2}
	for next, allowed := range map[Release]bool{
		{KubernetesVersion: "v1.37.0", Stored: 2}: true,
		{KubernetesVersion: "v1.38.0", Stored: 3}: true,
		{KubernetesVersion: "v1.39.0", Stored: 2}: false,
		{KubernetesVersion: "v1.36.9", Stored: 2}: false,
		{KubernetesVersion: "v1.37.2", Stored: 1}: false,
		{KubernetesVersion: "unknown", Stored: 2}: false,
	} {
		if err := current.CheckNext(next); (err == nil) != allowed {
			t.Errorf("%+v: %v", next, err)
		}
	}
}
