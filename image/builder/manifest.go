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
	// Hash is, for a module, the one in go.sum. For a package it is "sha256:" and the hash of its file.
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

// manifest returns the encoded manifest. It also adds the licences' texts to the root, as most of them require.
func (b *Builder) manifest(ctx context.Context, root *tree) ([]byte, error) {
	var programs []string
	for _, name := range append(slices.Collect(maps.Keys(goPrograms())), "runc", "initramfs", "installer") {
		programs = append(programs, b.program(name))
	}
	linked, goVersion, err := linkedModules(ctx, programs)
	if err != nil {
		return nil, err
	}
	m := Manifest{Release: b.Release, Go: goVersion, DebianDeviations: b.deviations}
	for _, l := range linked {
		root.file(licencesDir+"go/"+strings.ReplaceAll(l.Name, "/", "_"), l.licenceText)
		m.GoModules = append(m.GoModules, l.Component)
	}
	m.DebianPackages = b.debianComponents(root)
	errs := []error{root.err()}
	for _, c := range slices.Concat(m.GoModules, m.DebianPackages) {
		errs = append(errs, c.checkLicence())
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return ManifestFormat.Encode(m)
}

// debianComponents returns the packages that have a part in the image, and adds their copyright files to the root.
func (b *Builder) debianComponents(root *tree) []Component {
	var components []Component
	for _, p := range b.debian.Packages {
		if !b.used[p.Package] {
			continue
		}
		text := root.read(b.inDebian("usr/share/doc/" + p.Package + "/copyright"))
		root.file(licencesDir+"debian/"+p.Package, text)
		licences := licence.InCopyright(string(text))
		mayBeAnExtra := len(licences) == 0 && len(b.Extras.Packages) > 0
		if mayBeAnExtra || isFirmwarePackage(p.Package) {
			licences = []string{"LicenseRef-" + p.Package} // It has terms of its own, whose text is in the image.
		}
		components = append(components, Component{
			Name:     p.Package,
			Version:  p.Version.String(),
			Hash:     "sha256:" + p.SHA256,
			Licences: licences,
		})
	}
	return components
}

// A linkedModule is a Go module of others that is in one of our programs.
type linkedModule struct {
	Component
	licenceText []byte
}

// linkedModules asks binaries which modules of others are in them, and which Go compiled them.
func linkedModules(ctx context.Context, programs []string) (linked []linkedModule, goVersion string, err error) {
	cache, err := Go(ctx, nil, "env", "GOMODCACHE")
	if err != nil {
		return nil, "", err
	}
	found := map[string]Component{}
	for _, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err != nil {
			return nil, "", err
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
			return nil, "", err
		}
		c.Licences = licence.InText(string(text))
		linked = append(linked, linkedModule{c, text})
	}
	return linked, goVersion, nil
}

var licenceFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|mit-licen[cs]e)`)

// moduleLicences returns the texts of a module's licence files, one after another.
func moduleLicences(cache string, c Component) ([]byte, error) {
	name, err := module.EscapePath(c.Name)
	if err != nil {
		return nil, err
	}
	version, err := module.EscapeVersion(c.Version)
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, name+"@"+version)
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var text []byte
	for _, f := range files {
		if f.IsDir() || !licenceFile.MatchString(f.Name()) || filepath.Ext(f.Name()) == ".go" {
			continue
		}
		data, err := os.ReadFile(filepath.Join(dir, f.Name()))
		if err != nil {
			return nil, err
		}
		text = append(append(text, data...), '\n')
	}
	return text, nil
}
