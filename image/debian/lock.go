package debian

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"pault.ag/go/debian/version"
)

// A Pin names one file of one version of a package.
type Pin struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	SHA256  string `json:"sha256"`
}

func (p Pin) String() string { return p.Name + " " + p.Version }

// Pin returns the pin that names this package.
func (p Package) Pin() Pin {
	return Pin{Name: p.Package, Version: p.Version.String(), SHA256: p.SHA256}
}

// A Lock holds pins by the name of their package. A pin does not ask for its package: it says which version to take
// if the package is needed.
type Lock map[string]Pin

const lockHeader = `# The Debian packages that the image is built from: name, version and SHA-256.
# "make lock" writes this file.
`

var lockLine = regexp.MustCompile(`^([a-z0-9][a-z0-9.+-]+)\s+(\S+)\s+([0-9a-f]{64})$`)

// ParseLock reads a lock file, which has one pin to a line. Empty lines and lines that begin with "#" are ignored.
func ParseLock(text string) (Lock, error) {
	lock := Lock{}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		fields := lockLine.FindStringSubmatch(line)
		if fields == nil {
			return nil, fmt.Errorf("line %d: %q is not a package's name, version and SHA-256", i+1, line)
		}
		name := fields[1]
		parsed, err := version.Parse(fields[2])
		if err != nil {
			return nil, fmt.Errorf("line %d: the version of %s: %w", i+1, name, err)
		}
		if _, twice := lock[name]; twice {
			return nil, fmt.Errorf("line %d: %s is pinned twice", i+1, name)
		}
		lock[name] = Pin{Name: name, Version: parsed.String(), SHA256: fields[3]}
	}
	return lock, nil
}

// Encode returns the text of the lock file.
func (l Lock) Encode() []byte {
	text := []byte(lockHeader)
	for _, pin := range l.sorted() {
		text = fmt.Appendf(text, "%s %s %s\n", pin.Name, pin.Version, pin.SHA256)
	}
	return text
}

func (l Lock) sorted() []Pin {
	return slices.SortedFunc(maps.Values(l), func(a, b Pin) int { return strings.Compare(a.Name, b.Name) })
}

// kernel returns the pin of the kernel of a series, or the zero Pin.
func (l Lock) kernel(series string) Pin {
	pattern := kernelPattern(series)
	for _, pin := range l.sorted() {
		if pattern.MatchString(pin.Name) {
			return pin
		}
	}
	return Pin{}
}
