package builder

import (
	"cmp"
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/module"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/release"
	"github.com/keelson-os/keelson/image/debian"
	"github.com/keelson-os/keelson/image/licence"
)

// Manifest lists all that went into an image.
type Manifest struct {
	release.Release
	Go             string      `json:"go"`
	GoModules      []Component `json:"goModules"`
	DebianPackages []Component `json:"debianPackages"`
	// DebianDeviations lists each package that the build took although the lock file does not pin it. Unlike
	// DebianPackages, it includes the tools that leave nothing of their own in the image.
	DebianDeviations []debian.Deviation `json:"debianDeviations,omitempty"`
}

// A Component is a Go module or a Debian package.
type Component struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// Hash is a module's as in go.sum, or "sha256:" and that of the package's file.
	Hash     string   `json:"hash"`
	Licences []string `json:"licences"`
}

func (c Component) checkLicence() error {
	if len(c.Licences) == 0 {
		return fmt.Errorf("the licence of %s is not known; teach it to image/licence", c.Name)
	}
	return nil
}

// ManifestFormat is the format of [ManifestFile].
var ManifestFormat = atomicfile.Format[Manifest]{Name: "keelson-manifest", Version: 1}

const licencesDir = "usr/share/licences/"

// manifest also adds the licences' texts to the root, as most of them require.
func (b *Builder) manifest(ctx context.Context, root *tree) ([]byte, error) {
	m := Manifest{Release: b.Release, DebianDeviations: b.deviations}
	if err := b.listModules(ctx, &m, root); err != nil {
		return nil, err
	}
	for _, p := range b.debian.Packages {
		if !b.used[p.Package] {
			continue
		}
		text := root.read(b.inDebian("usr/share/doc/" + p.Package + "/copyright"))
		root.file(licencesDir+"debian/"+p.Package, text)
		licences := licence.InCopyright(string(text))
		if slices.Contains(firmwarePackages(), p.Package) || len(licences) == 0 && len(b.Extras.Packages) > 0 {
			licences = []string{"LicenseRef-" + p.Package} // terms of its own, whose text is in the image
		}
		m.DebianPackages = append(
			m.DebianPackages,
			Component{p.Package, p.Version.String(), "sha256:" + p.SHA256, licences},
		)
	}
	errs := []error{root.err()}
	for _, c := range slices.Concat(m.GoModules, m.DebianPackages) {
		errs = append(errs, c.checkLicence())
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return ManifestFormat.Encode(m)
}

func (b *Builder) listModules(ctx context.Context, m *Manifest, root *tree) (err error) {
	var programs []string
	for _, name := range append(slices.Collect(maps.Keys(goPrograms())), "runc", "initramfs", "installer") {
		programs = append(programs, b.program(name))
	}
	m.Go, err = eachModule(ctx, programs, func(c Component, licences []byte) {
		root.file(licencesDir+"go/"+strings.ReplaceAll(c.Name, "/", "_"), licences)
		m.GoModules = append(m.GoModules, c)
	})
	return err
}

// eachModule asks binaries which modules of others are in them, and which Go compiled them.
func eachModule(
	ctx context.Context,
	programs []string,
	use func(c Component, licences []byte),
) (goVersion string, err error) {
	cache, err := Go(ctx, nil, "env", "GOMODCACHE")
	if err != nil {
		return "", err
	}
	found := map[string]Component{}
	for _, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err != nil {
			return "", err
		}
		goVersion = info.GoVersion
		for _, dep := range append(info.Deps, &info.Main) {
			if !strings.HasPrefix(dep.Path, Module) {
				dep = cmp.Or(dep.Replace, dep)
				found[dep.Path] = Component{Name: dep.Path, Version: dep.Version, Hash: dep.Sum}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		c := found[name]
		text, err := moduleLicences(cache, c)
		if err != nil {
			return "", err
		}
		c.Licences = licence.InText(string(text))
		use(c, text)
	}
	return goVersion, nil
}

var licenceFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|mit-licen[cs]e)`)

func moduleLicences(cache string, c Component) (text []byte, err error) {
	name, err1 := module.EscapePath(c.Name)
	version, err2 := module.EscapeVersion(c.Version)
	dir := filepath.Join(cache, name+"@"+version)
	files, err3 := os.ReadDir(dir)
	errs := []error{err1, err2, err3}
	for _, f := range files {
		if !f.IsDir() && licenceFile.MatchString(f.Name()) && filepath.Ext(f.Name()) != ".go" {
			data, err := os.ReadFile(filepath.Join(dir, f.Name()))
			text, errs = append(append(text, data...), '\n'), append(errs, err)
		}
	}
	return text, errors.Join(errs...)
}
