package volumecapture

import (
	"strings"
	"testing"
	"time"
)

func TestOnlyThePodsOfWantedVolumesArePaused(t *testing.T) {
	n := newNode(t).start()
	n.startPod("database", "log", "data")
	n.startPod("other", "held")
	n.startPod("busy", "large", "beside")
	r := requestFor("held", "log", "large", "data", "beside")
	r.Volumes[0].Optional, r.Volumes[1].Optional = true, true
	r.Volumes[2].Optional, r.Volumes[2].Spared = true, true
	b := n.backUp(r)
	b.wantOneInstant("log", "data")
	got := b.results
	if got["log"].Group != "data" || got["data"].Group != "data" || got["data"].Overran {
		t.Errorf("the database's results are %+v and %+v", got["log"], got["data"])
	}
	if !got["held"].Skipped || !got["large"].Skipped || !got["beside"].Overran || got["beside"].Error == "" {
		t.Errorf("the others are %+v, %+v and %+v", got["held"], got["large"], got["beside"])
	}
}

func TestAResultSaysThatThePauseHasReachedItsLimit(t *testing.T) {
	// The first ends while the pods are being stopped, and the second mostly while the child copies.
	for _, limit := range []time.Duration{time.Nanosecond, resumeEarly} {
		n := newNode(t).start()
		p := n.startPod("database", "log", "data")
		n.volume("other")
		r := requestFor("data", "log", "other", "lost")
		r.Volumes[0].MaxPause = limit
		got := n.backUp(r).results
		p.awaitRunning()
		for _, name := range []string{"data", "log"} {
			if !got[name].Overran || strings.Count(got[name].Error, errAllowMore.Error()) != 1 {
				t.Errorf("with %s, the result is %+v", limit, got[name])
			}
		}
		if got["other"].Overran || got["lost"].Overran {
			t.Errorf("the others are %+v and %+v", got["other"], got["lost"])
		}
	}
}
