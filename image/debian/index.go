// Package debian fetches Debian's packages and unpacks them into a folder,
// without root and without running their scripts.
package debian

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"pault.ag/go/debian/control"
	"pault.ag/go/debian/version"
)

// A Package is one version of a binary package.
type Package struct {
	control.BinaryIndex
	// fetch writes the package's file to a path.
	fetch func(ctx context.Context, path string) error
}

// An Index lists what a source offers.
type Index struct {
	// entries are parsed only when asked for: an archive has 60,000.
	entries map[string][]entry
}

type entry struct {
	paragraph string
	fetch     func(ctx context.Context, p Package, path string) error
}

// add takes the paragraphs of a Packages file.
func (x *Index) add(text string, fetch func(ctx context.Context, p Package, path string) error) {
	if x.entries == nil {
		x.entries = map[string][]entry{}
	}
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		first, _, _ := strings.Cut(paragraph, "\n")
		if name, ok := strings.CutPrefix(first, "Package: "); ok {
			x.entries[name] = append(x.entries[name], entry{paragraph, fetch})
		}
	}
}

// Find returns the newest version of a package for amd64.
func (x *Index) Find(name string) (Package, bool) {
	var best Package
	for _, e := range x.entries[name] {
		parsed, err := control.ParseBinaryIndex(bufio.NewReader(strings.NewReader(e.paragraph + "\n")))
		if err != nil || len(parsed) != 1 {
			continue
		}
		p := Package{BinaryIndex: parsed[0]}
		if arch := p.Values["Architecture"]; arch != "amd64" && arch != "all" {
			continue
		}
		if best.fetch == nil || version.Compare(p.Version, best.Version) > 0 {
			p.fetch = func(ctx context.Context, path string) error { return e.fetch(ctx, p, path) }
			best = p
		}
	}
	return best, best.fetch != nil
}

// Kernel returns the name of the newest signed, generic kernel package of a series such as "6.12".
func (x *Index) Kernel(series string) (string, error) {
	pattern := regexp.MustCompile(`^linux-image-` + regexp.QuoteMeta(series) + `\.[0-9]+\+[a-z0-9.+]+-amd64$`)
	var best Package
	for name := range x.entries {
		if !pattern.MatchString(name) {
			continue
		}
		if p, ok := x.Find(name); ok && (best.Package == "" || version.Compare(p.Version, best.Version) > 0) {
			best = p
		}
	}
	if best.Package == "" {
		return "", fmt.Errorf(
			"no Linux %s is on offer; Debian 13 has it, and Debian 12 among its security updates",
			series,
		)
	}
	return best.Package, nil
}

// Resolve returns the named packages with the libraries that they depend on,
// sorted by name. Other dependencies serve scripts, which are never run.
func (x *Index) Resolve(names ...string) ([]Package, error) {
	for _, name := range names {
		if _, ok := x.Find(name); !ok {
			return nil, fmt.Errorf("the package %s is not on offer; with apt, run apt-get update", name)
		}
	}
	found := map[string]Package{}
	for queue := slices.Clone(names); len(queue) > 0; queue = queue[1:] {
		if _, ok := found[queue[0]]; ok {
			continue
		}
		p, ok := x.Find(queue[0])
		if !ok { // a virtual package; a library that is really missing is noticed by name later
			continue
		}
		found[p.Package] = p
		for _, relation := range slices.Concat(p.GetDepends().Relations, p.GetPreDepends().Relations) {
			if name := relation.Possibilities[0].Name; strings.HasPrefix(name, "lib") ||
				strings.HasPrefix(name, "zlib") {
				queue = append(queue, name)
			}
		}
	}
	return slices.SortedFunc(
		maps.Values(found),
		func(a, b Package) int { return strings.Compare(a.Package, b.Package) },
	), nil
}
