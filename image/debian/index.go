package debian

import (
	"bufio"
	"context"
	"fmt"
	"regexp"
	"strings"

	"pault.ag/go/debian/control"
	"pault.ag/go/debian/version"
)

// A Package is one version of a binary package.
type Package struct {
	control.BinaryIndex
	origin origin
}

// An origin is a place that has packages' files.
type origin struct {
	// download writes the package's file to a path. It returns [errGone] if the place says that it has no such file.
	download func(ctx context.Context, p Package, path string) error
	// onlyIfPinned keeps a package from being chosen as the newest. It is set for what the source itself would not
	// choose: files in the cache, and versions other than apt's candidate.
	onlyIfPinned bool
}

// An Index lists what a source offers.
type Index struct {
	// entries are parsed only when they are asked for, because an archive has 60,000.
	entries map[string][]entry
	// gone has the hashes of packages that are listed, but whose files the source has dropped.
	gone map[string]bool
}

type entry struct {
	paragraph string
	origin    origin
}

func newIndex() *Index {
	return &Index{entries: map[string][]entry{}, gone: map[string]bool{}}
}

// add takes the paragraphs of a Packages file.
func (x *Index) add(text string, from origin) {
	for paragraph := range strings.SplitSeq(text, "\n\n") {
		first, _, _ := strings.Cut(paragraph, "\n")
		if name, ok := strings.CutPrefix(first, "Package: "); ok {
			x.entries[name] = append(x.entries[name], entry{paragraph, from})
		}
	}
}

// versions returns every version of a package that can be fetched and runs on amd64.
func (x *Index) versions(name string) []Package {
	var found []Package
	for _, e := range x.entries[name] {
		parsed, err := control.ParseBinaryIndex(bufio.NewReader(strings.NewReader(e.paragraph + "\n")))
		if err != nil || len(parsed) != 1 {
			continue
		}
		p := Package{BinaryIndex: parsed[0], origin: e.origin}
		if arch := p.Values["Architecture"]; arch != "amd64" && arch != "all" {
			continue
		}
		// apt also lists what is installed on the host, with no hash and no file.
		if p.SHA256 != "" && !x.gone[p.SHA256] {
			found = append(found, p)
		}
	}
	return found
}

// newest returns the newest version of a package that the source offers.
func (x *Index) newest(name string) (best Package, found bool) {
	for _, p := range x.versions(name) {
		if p.origin.onlyIfPinned {
			continue
		}
		if !found || version.Compare(p.Version, best.Version) > 0 {
			best, found = p, true
		}
	}
	return best, found
}

// pinned returns the package that a pin names. It is an error if that version is on offer only with another hash.
func (x *Index) pinned(pin Pin) (Package, bool, error) {
	var otherHash string
	for _, p := range x.versions(pin.Name) {
		if p.Version.String() != pin.Version {
			continue
		}
		if p.SHA256 == pin.SHA256 {
			return p, true, nil
		}
		otherHash = p.SHA256
	}
	if otherHash != "" {
		return Package{}, false, fmt.Errorf("%s: %w: the source has %s, and the lock file %s; "+
			"Debian never changes a published version, so check the source", pin, ErrWrongHash, otherHash, pin.SHA256)
	}
	return Package{}, false, nil
}

// kernelPattern matches the names of the signed, generic kernel packages of a series such as "6.12".
// Each version of the kernel is a package of another name.
func kernelPattern(series string) *regexp.Regexp {
	return regexp.MustCompile(`^linux-image-` + regexp.QuoteMeta(series) + `\.[0-9]+\+[a-z0-9.+]+-amd64$`)
}

// newestKernel returns the name of the newest kernel package of a series.
func (x *Index) newestKernel(series string) (string, error) {
	pattern := kernelPattern(series)
	var best Package
	for name := range x.entries {
		if !pattern.MatchString(name) {
			continue
		}
		p, found := x.newest(name)
		if found && (best.Package == "" || version.Compare(p.Version, best.Version) > 0) {
			best = p
		}
	}
	if best.Package == "" {
		return "", fmt.Errorf("no Linux %s is on offer; Debian 13 has it, and Debian 12 among its security updates",
			series)
	}
	return best.Package, nil
}

// Resolve returns the newest versions of the named packages and of the libraries that they need, sorted by name.
func (x *Index) Resolve(names ...string) ([]Package, error) {
	selection, err := x.choose(Request{Required: names}, nil)
	return selection.Packages, err
}
