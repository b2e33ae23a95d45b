// Package release says which Keelson an image is, through its os-release file.
//
// The version is in that file, not in the binaries, so that a new version
// number alone relinks nothing.
package release

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// Release identifies an image.
type Release struct {
	Version           string    `json:"version"`
	KubernetesVersion string    `json:"kubernetesVersion"`
	Built             time.Time `json:"built"`
	// Stored is the constant [Stored], as it was in that release's source.
	Stored int `json:"stored,omitempty"`
}

// Stored numbers the formats that this source stores. Raise it with any change that the release before could not open.
const Stored = 1

// CheckNext reports whether a node that runs r may run next instead, be that newer or older.
func (r Release) CheckNext(next Release) error {
	if next.Stored < r.Stored {
		return fmt.Errorf("%s cannot open what %s has stored", next.Version, r.Version)
	}
	from, err := r.Minor()
	if err != nil {
		return err
	}
	to, err := next.Minor()
	if err != nil {
		return err
	}
	if to < from {
		return fmt.Errorf("%s has Kubernetes %s, which cannot be trusted to open what %s has stored",
			next.Version, next.KubernetesVersion, r.KubernetesVersion)
	}
	if to > from+1 {
		return fmt.Errorf("no node can go from Kubernetes %s to %s; go through 1.%d first",
			r.KubernetesVersion, next.KubernetesVersion, from+1)
	}
	return nil
}

// Minor returns the minor version of its Kubernetes.
func (r Release) Minor() (minor int, err error) {
	if _, err := fmt.Sscanf(r.KubernetesVersion, "v1.%d.", &minor); err != nil {
		return 0, fmt.Errorf("%q is not a version of Kubernetes", r.KubernetesVersion)
	}
	return minor, nil
}

const osRelease = `NAME=Keelson
ID=keelson
PRETTY_NAME="Keelson %[1]s"
VERSION_ID=%[1]s
KEELSON_KUBERNETES=%s
KEELSON_BUILT=%d
KEELSON_STORED=%d
`

// OSRelease returns the content of the os-release file.
func (r Release) OSRelease() []byte {
	return fmt.Appendf(nil, osRelease, r.Version, r.KubernetesVersion, r.Built.Unix(), r.Stored)
}

// Read parses an os-release file.
func Read(path string) (Release, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Release{}, err
	}
	return Parse(data)
}

// Parse is the inverse of [Release.OSRelease].
func Parse(data []byte) (Release, error) {
	fields := map[string]string{}
	for line := range strings.SplitSeq(string(data), "\n") {
		key, value, _ := strings.Cut(line, "=")
		fields[key] = value
	}
	built, err := strconv.ParseInt(fields["KEELSON_BUILT"], 10, 64)
	if err != nil {
		return Release{}, fmt.Errorf("os-release has no build time: %w", err)
	}
	stored, err := strconv.Atoi(fields["KEELSON_STORED"])
	if err != nil {
		return Release{}, fmt.Errorf("os-release does not number its stored formats: %w", err)
	}
	return Release{
		Version:           fields["VERSION_ID"],
		KubernetesVersion: fields["KEELSON_KUBERNETES"],
		Built:             time.Unix(built, 0).UTC(),
		Stored:            stored,
	}, nil
}
