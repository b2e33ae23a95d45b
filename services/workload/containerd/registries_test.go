package containerd

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func TestCredentialsGoOnlyToTheirOwnHost(t *testing.T) {
	registries := nodeconfig.Registries{
		"hub.test":     {Username: "a", Password: "b", Mirrors: []string{"https://open.test", "https://private.test"}},
		"private.test": {Username: "c", Password: "d"},
	}
	const want = `header.Authorization = "Basic YTpi"
[host."https://open.test"]
capabilities = ["pull", "resolve"]
[host."https://private.test"]
capabilities = ["pull", "resolve"]
header.Authorization = "Basic Yzpk"
`
	dir := t.TempDir()
	check(t, writeRegistries(dir, registries))
	if got := must(os.ReadFile(filepath.Join(dir, "hub.test/hosts.toml"))); string(got) != want {
		t.Errorf("the file is:\n%s", got)
	}
	check(t, writeRegistries(dir, nil))
	if left := must(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("%v are left of registries that were dropped", left)
	}
}
