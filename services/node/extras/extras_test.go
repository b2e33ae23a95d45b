package extras

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
)

func TestAProgramThatExitsIsDoneOrHasFailedByItsStatus(t *testing.T) {
	reaper, store := process.NewReaper(""), &logs.Store{}
	dir := filepath.Join(t.TempDir(), "made", "first")
	done := Program{
		Name:        "done",
		Command:     []string{"/bin/sh", "-c", `test -d "$DIR"`},
		Environment: []string{"DIR=" + dir},
		Dirs:        []string{dir},
	}
	failing := Program{Name: "failing", Command: []string{"/bin/sh", "-c", "exit 3"}}
	g := graphtest.Run(t, done.service(reaper, store, nil), failing.service(reaper, store, nil))
	graphtest.Eventually(t, time.Minute, func() error {
		all, _ := g.Statuses()
		if s, _ := graph.Find(all, "extra-done"); s.State != graph.Running || s.Detail != "done" {
			return fmt.Errorf("the first is %+v", s)
		}
		if s, _ := graph.Find(all, "extra-failing"); s.Reason != reason.ExtraServiceFailed {
			return fmt.Errorf("the second is %+v", s)
		}
		return nil
	})
}
