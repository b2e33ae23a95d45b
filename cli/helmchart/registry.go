package helmchart

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// The media types of a chart's archive in a registry.
const (
	chartLayer    = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
	oldChartLayer = "application/tar+gzip"
)

// fromRegistry fetches a chart by an OCI address, which may end in a tag or a digest.
func (d downloader) fromRegistry(ctx context.Context, address string) ([]byte, error) {
	options := []remote.Option{
		remote.WithContext(ctx),
		remote.WithTransport(d.transport),
		remote.WithAuthFromKeychain(authn.NewMultiKeychain(registryLogins{}, authn.DefaultKeychain)),
	}
	if !strings.ContainsAny(path.Base(address), ":@") {
		version, err := d.versionIn(address, options)
		if err != nil {
			return nil, err
		}
		address += ":" + version
	}
	reference, err := name.ParseReference(strings.ReplaceAll(address, "+", "_")) // a tag cannot hold a plus
	if err != nil {
		return nil, err
	}
	image, err := remote.Image(reference, options...)
	if err != nil {
		return nil, err
	}
	return archiveIn(image)
}

func (d downloader) versionIn(address string, options []remote.Option) (string, error) {
	repository, err := name.NewRepository(address)
	if err != nil {
		return "", err
	}
	tags, err := remote.List(repository, options...)
	if _, inexact := semver.StrictNewVersion(strings.TrimPrefix(d.wanted, "v")); err != nil && inexact == nil {
		return d.wanted, nil // not every registry lists its tags
	}
	if err != nil {
		return "", err
	}
	for i, tag := range tags {
		tags[i] = strings.ReplaceAll(tag, "_", "+")
	}
	return pickVersion(tags, d.wanted)
}

func archiveIn(image v1.Image) ([]byte, error) {
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	for _, described := range manifest.Layers {
		if described.MediaType != chartLayer && described.MediaType != oldChartLayer {
			continue
		}
		layer, err := image.LayerByDigest(described.Digest)
		if err != nil {
			return nil, err
		}
		content, err := layer.Compressed() // it checks the digest
		if err != nil {
			return nil, err
		}
		defer content.Close()
		return readAtMost(content, maxArchiveSize)
	}
	return nil, errors.New("it is not a Helm chart")
}
