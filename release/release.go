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
}

// OSRelease returns the content of the os-release file.
func (r Release) OSRelease() []byte {
	return fmt.Appendf(nil, "NAME=Keelson\nID=keelson\nPRETTY_NAME=\"Keelson %[1]s\"\nVERSION_ID=%[1]s\nKEELSON_KUBERNETES=%s\nKEELSON_BUILT=%d\n",
		r.Version, r.KubernetesVersion, r.Built.Unix())
}

// Read parses an os-release file.
func Read(path string) (Release, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Release{}, err
	}
	fields := map[string]string{}
	for line := range strings.SplitSeq(string(data), "\n") {
		key, value, _ := strings.Cut(line, "=")
		fields[key] = value
	}
	built, err := strconv.ParseInt(fields["KEELSON_BUILT"], 10, 64)
	if err != nil {
		return Release{}, fmt.Errorf("%s has no build time: %w", path, err)
	}
	return Release{fields["VERSION_ID"], fields["KEELSON_KUBERNETES"], time.Unix(built, 0).UTC()}, nil
}
