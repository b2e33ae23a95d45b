package sysctls

import (
	"io/fs"
	"maps"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// fakeParameters stand for a kernel with those values, of which "locked" cannot be set.
func fakeParameters(values map[string]string) *parameters {
	return &parameters{
		original: map[string]string{},
		get:      func(name string) (string, error) { return values[name], nil },
		set: func(wanted map[string]string) (err error) {
			for name, value := range wanted {
				if name == "locked" {
					err = fs.ErrPermission
					continue
				}
				values[name] = value
			}
			return err
		},
	}
}

func TestTheKernelHasTheLastConfigurationOverItsOriginalValues(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		original := map[string]string{"a": "0", "b": "1", "locked": "0"}
		kernel := maps.Clone(original)
		params := fakeParameters(kernel)
		settings := rapid.MapOf(rapid.SampledFrom([]string{"a", "b", "locked"}), rapid.SampledFrom([]string{"1", "2"}))
		for _, wanted := range rapid.SliceOf(settings).Draw(t, "configurations") {
			err := apply(nil, params, nodeconfig.Kernel{Sysctls: wanted})
			if _, namesLocked := wanted["locked"]; (err != nil) != namesLocked {
				t.Fatalf("%v gives %v", wanted, err)
			}
			want := maps.Clone(original)
			maps.Copy(want, wanted)
			want["locked"] = original["locked"]
			if !maps.Equal(kernel, want) {
				t.Fatalf("the kernel has %v, want %v", kernel, want)
			}
		}
	})
}

func TestAModuleThatIsMissingDoesNotKeepSysctlsFromBeingSet(t *testing.T) {
	kernel := map[string]string{"a": "0"}
	wanted := nodeconfig.Kernel{Modules: []string{"no-such-module"}, Sysctls: map[string]string{"a": "1"}}
	err := apply(&modules.Index{}, fakeParameters(kernel), wanted)
	if err == nil || !strings.Contains(err.Error(), "no_such_module") || kernel["a"] != "1" {
		t.Errorf("the kernel has %v: %v", kernel, err)
	}
}
