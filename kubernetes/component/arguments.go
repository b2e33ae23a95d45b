package component

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Parse applies command-line arguments to a component's options. Flags, unlike the fields behind them, are stable from
// one release of Kubernetes to the next. A flag that the operator sets replaces ours of the same name.
func Parse(sets cliflag.NamedFlagSets, ours []string, operators map[string]string) error {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	for _, set := range sets.FlagSets {
		flags.AddFlagSet(set)
	}
	args := slices.DeleteFunc(slices.Clone(ours), func(arg string) bool {
		name, _, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		_, replaced := operators[name]
		return replaced
	})
	for _, name := range slices.Sorted(maps.Keys(operators)) {
		args = append(args, "--"+name+"="+operators[name])
	}
	return reason.KubernetesSettingsInvalid.Wrap(flags.Parse(args))
}

// writeFiles writes the files that the operator's flags may name, and removes those of the last process.
func writeFiles(node kubelink.Config) error {
	if err := os.RemoveAll(config.FilesDir); err != nil {
		return err
	}
	if err := os.RemoveAll(layout.KubeSettings); err != nil {
		return err
	}
	for name, content := range node.AllFiles() {
		if err := atomicfile.WriteFile(config.FilesDir+name, []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// File writes a file and returns its path. It is for a setting that upstream takes in no other way.
func File(name string, content []byte) (string, error) {
	path := filepath.Join(layout.KubeSettings, name)
	return path, atomicfile.WriteFile(path, content, 0o600)
}
