package podnet

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
)

func TestChainedPluginsOutlastANewConfiguration(t *testing.T) {
	const (
		old  = `{"type": "bridge", "mtu": 1}, {"type": "portmap"}`
		own  = "{bridge 1440} {portmap 0} {bandwidth 0}"
		mesh = `{"type": "mesh", "mtu": 7}`
	)
	list := func(plugins string) string { return `{"plugins": [` + plugins + `]}` }
	for name, c := range map[string]struct{ before, want string }{
		"an empty file":          {"", own},
		"a torn file":            {list(old + "," + mesh)[:30], own},
		"our own alone":          {list(old), own},
		"a chained plugin":       {list(old + "," + mesh), own + " {mesh 7}"},
		"one without a program":  {list(old + `, {"type": "gone"}, {}, 3,` + mesh), own + " {mesh 7}"},
		"a second of our plugin": {list(old + `, {"type": "portmap", "mtu": 9}`), own + " {portmap 9}"},
	} {
		t.Run(name, func(t *testing.T) {
			dirs := cniDirs{config: t.TempDir(), plugins: t.TempDir()}
			file := filepath.Join(dirs.config, cniFile)
			for _, path := range []string{file, dirs.plugins + "/mesh", dirs.plugins + "/portmap"} {
				if err := os.WriteFile(path, []byte(c.before), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			for range 2 {
				if err := dirs.write(slog.New(slog.DiscardHandler), cniConfig(nil, 1440)); err != nil {
					t.Fatal(err)
				}
			}
			var after struct {
				Plugins []struct {
					Type string
					MTU  int
				}
			}
			text, _ := os.ReadFile(file) // decoding reports its absence
			if err := json.Unmarshal(text, &after); err != nil {
				t.Fatal(err)
			}
			if got := fmt.Sprint(after.Plugins); got != "["+c.want+"]" {
				t.Errorf("the plugins are %s, not [%s]", got, c.want)
			}
		})
	}
}
