package builder

import (
	"path"
	"strings"

	"github.com/keelson-os/keelson/base/layout"
)

// addPowerCommands leaves alone those that the extras have brought.
func addPowerCommands(t *tree) {
	for _, name := range layout.PowerCommands() {
		file := path.Join(layout.Bin, name)
		if _, taken := t.nodes[strings.TrimPrefix(file, "/")]; !taken {
			t.link(file, path.Base(layout.Init))
		}
	}
}
