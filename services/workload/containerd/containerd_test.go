package containerd

import (
	"bytes"
	"strings"
	"testing"

	serverconfig "github.com/containerd/containerd/v2/cmd/containerd/server/config"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"github.com/pelletier/go-toml/v2"
)

// containerd only logs a setting that it does not know, so a renamed one would silently stop working.
func TestContainerdKnowsEverySetting(t *testing.T) {
	var config serverconfig.Config
	all := Configuration("/elsewhere") + namespacesConfiguration
	if err := toml.NewDecoder(strings.NewReader(all)).DisallowUnknownFields().Decode(&config); err != nil {
		t.Fatal(err)
	}
	for _, p := range registry.Graph(func(*plugin.Registration) bool { return false }) {
		settings, ok := config.Plugins[p.URI()]
		if !ok {
			continue
		}
		delete(config.Plugins, p.URI())
		text, err := toml.Marshal(settings)
		if err == nil {
			err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(p.Config)
		}
		if err != nil {
			t.Errorf("%s: %v, in:\n%s", p.URI(), err, text)
		}
	}
	for name := range config.Plugins {
		t.Errorf("there is no plugin %s", name)
	}
}
