package containerd

import (
	"fmt"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// writtenName returns the name that an archive gives an image, or "". OCI's annotation may hold a bare tag,
// which names nothing that a pod could ask for.
func writtenName(annotations map[string]string) string {
	if name := annotations[images.AnnotationImageName]; name != "" {
		return name
	}
	if name := annotations[ocispec.AnnotationRefName]; strings.ContainsAny(name, "/:@") {
		return name
	}
	return ""
}

// fullNames returns the names under which CRI looks for an image of the written name. NAME:TAG@DIGEST has two.
func fullNames(written string) ([]string, error) {
	if isID(written) {
		return nil, fmt.Errorf("%q is a digest, and not an image's name", written)
	}
	named, err := reference.ParseNormalizedNamed(written)
	if err != nil {
		return nil, fmt.Errorf("%.200q is not an image's name: %w", written, err)
	}
	var names []string
	if tagged, ok := reference.TagNameOnly(named).(reference.Tagged); ok {
		names = append(names, named.Name()+":"+tagged.Tag())
	}
	if digested, ok := named.(reference.Digested); ok {
		names = append(names, named.Name()+"@"+digested.Digest().String())
	}
	return names, nil
}

// aliasOf returns the NAME@DIGEST of a full name that has a tag, or else "".
func aliasOf(name string, target digest.Digest) string {
	named, err := reference.ParseNamed(name)
	if _, tagged := named.(reference.Tagged); err != nil || !tagged {
		return ""
	}
	return named.Name() + "@" + target.String()
}
