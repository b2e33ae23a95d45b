// Package addonsource turns the add-ons that name a file or a chart into manifests, which are all that a cluster takes.
package addonsource

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/helmchart"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/ui"
)

// Options say what add-ons are resolved for. With only Path and UI, that is a cluster which does not exist yet.
type Options struct {
	// Path is that of the configuration, or "-" for standard input, whose paths are relative to the working directory.
	Path string
	UI   ui.UI
	// OnlyCheck says that the result will not be applied.
	OnlyCheck bool

	// Cluster returns the way to the apiserver.
	Cluster func(context.Context) (*rest.Config, error)
	// InForce has the cluster's manifests, with their Secrets, by add-on.
	InForce map[string]string
	// Rerender names charts to render although they have not changed. Regenerate names those that are also to make
	// their passwords and certificates anew.
	Rerender, Regenerate []string
}

func hasSources(f *config.File) bool {
	return slices.ContainsFunc(f.Cluster.Addons, config.Addon.HasSource)
}

func hasCharts(f *config.File) bool {
	return slices.ContainsFunc(f.Cluster.Addons, func(a config.Addon) bool { return a.Chart != "" })
}

// Load reads the configuration at o.Path and resolves it. It returns an empty one if there is no path.
func Load(ctx context.Context, o Options) (*config.File, error) {
	f, err := infile.Config(o.Path)
	if err != nil {
		return nil, err
	}
	return Resolve(ctx, f, o)
}

// Resolve returns a parsed configuration in which every add-on is a manifest.
func Resolve(ctx context.Context, f *config.File, o Options) (*config.File, error) {
	for _, name := range slices.Concat(o.Rerender, o.Regenerate) {
		isNamed := func(a config.Addon) bool { return strings.ToLower(a.Name) == name && a.Chart != "" }
		if !slices.ContainsFunc(f.Cluster.Addons, isNamed) {
			return nil, fmt.Errorf("%s has no add-on %q with a chart", infile.Name(o.Path), name)
		}
	}
	if !hasSources(f) {
		return f, nil
	}
	resolved, err := replaceSources(f, o, func(r helmchart.Release) (string, error) { return r.Manifest(ctx) })
	if err != nil {
		return nil, err
	}
	if err := config.CheckManifests(resolved.Cluster.Addons); err != nil {
		return nil, fmt.Errorf("%s: %w", infile.Name(o.Path), err)
	}
	return resolved, nil
}

// Identify is like [Resolve], but has a digest in place of each chart's manifest. Its result is therefore the same
// whenever the files are, and takes no download.
func Identify(f *config.File, path string) (*config.File, error) {
	if !hasSources(f) {
		return f, nil
	}
	return replaceSources(f, Options{Path: path}, helmchart.Release.Identity)
}

// replaceSources goes through the add-ons in the order in which they are applied. It goes on past one that fails, but
// not with those that need it.
func replaceSources(
	f *config.File, o Options, fromChart func(helmchart.Release) (string, error),
) (*config.File, error) {
	result, normal := f.Clone(), f.Clone()
	normal.SetDefaults()
	done := map[string]bool{}
	var earlier []helmchart.Declared
	var errs []error
	for _, a := range config.InOrder(normal.Cluster.Addons) {
		isMissing := func(name string) bool { return !done[name] }
		var err error
		switch {
		case slices.ContainsFunc(a.Needs, isMissing):
			continue
		case a.File != "":
			a.Manifest, err = readManifests(infile.Within(filepath.Dir(o.Path), a.File))
		case a.Chart != "":
			a.Manifest, err = fromChart(o.release(a, earlier))
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: add-on %s: %w", infile.Name(o.Path), a.Name, err))
			continue
		}
		done[a.Name], earlier = true, append(earlier, helmchart.Declare(a))
		i := slices.IndexFunc(normal.Cluster.Addons, func(other config.Addon) bool { return other.Name == a.Name })
		target := &result.Cluster.Addons[i]
		target.Manifest, target.AddonSource = a.Manifest, config.AddonSource{}
	}
	return result, errors.Join(errs...)
}

func (o Options) release(a config.Addon, earlier []helmchart.Declared) helmchart.Release {
	return helmchart.Release{
		Addon:      a,
		Dir:        filepath.Dir(o.Path),
		InForce:    o.InForce[a.Name],
		AllInForce: o.InForce,
		Earlier:    earlier,
		Rerender:   slices.Contains(o.Rerender, a.Name),
		Regenerate: slices.Contains(o.Regenerate, a.Name),
		Cluster:    o.Cluster,
		OnlyCheck:  o.OnlyCheck,
		Note:       func(text string) { o.UI.Progress("add-on " + a.Name + ": " + text) },
	}
}
