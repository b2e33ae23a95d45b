package configrepair

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
)

func TestOnlyAMissingFileIsReplacedAndTheWarningOutlastsARestart(t *testing.T) {
	for _, missing := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "settings")
			if !missing {
				if err := os.WriteFile(path, []byte("own"), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			replace := func(context.Context) error { return os.WriteFile(path, []byte("fetched"), 0o600) }
			c := &checker{path: path, replace: replace}
			g := graphtest.Run(t, graph.Service{Name: Name, Run: c.run})
			synctest.Wait()
			if err := g.Restart(Name); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			all, _ := g.Statuses()
			content, _ := os.ReadFile(path)
			replaced, warns := string(content) == "fetched", all[0].Detail != ""
			if replaced != missing || warns != missing || all[0].State != graph.Running {
				t.Errorf("missing: %t; the file holds %q, and the status is %+v", missing, content, all[0])
			}
		})
	}
}
