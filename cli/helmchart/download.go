package helmchart

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"go.yaml.in/yaml/v3"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
)

// download fetches a chart by its address. installed is the version that came from there before, or "".
func (r Release) download(ctx context.Context, installed string) (*chart.Chart, error) {
	address, err := url.Parse(r.Chart)
	if err != nil {
		return nil, errors.New("the chart's address is not a URL")
	}
	r.Note("downloading " + shown(address))
	d := downloader{transport: onlyTLS{cmp.Or(r.Transport, http.DefaultTransport)}, wanted: r.Version}
	if installed != "" && (r.Version == "" || satisfies(installed, r.Version)) {
		d.wanted = installed // a change of a value must not upgrade the chart
	}
	var archive []byte
	switch {
	case address.Scheme == "oci":
		archive, err = d.fromRegistry(ctx, address.Host+address.Path)
	case isArchive(address):
		archive, err = d.get(ctx, address, maxArchiveSize)
	default:
		archive, err = d.fromRepository(ctx, address)
	}
	if err != nil {
		return nil, fmt.Errorf("download %s: %w", shown(address), err)
	}
	c, err := unpack(archive)
	if err != nil {
		return nil, fmt.Errorf("read the chart %s: %w", shown(address), err)
	}
	return c, checkVersion(c, r.Version)
}

func isArchive(address *url.URL) bool {
	return strings.HasSuffix(address.Path, ".tgz") || strings.HasSuffix(address.Path, ".tar.gz") ||
		address.RawQuery != ""
}

// shown leaves out the parts of an address that may hold a token.
func shown(address *url.URL) string { return address.Scheme + "://" + address.Host + address.Path }

func unpack(archive []byte) (*chart.Chart, error) {
	if !bytes.HasPrefix(archive, []byte{0x1f, 0x8b}) {
		return nil, errors.New(`it is not an archive as "helm package" writes one`)
	}
	return loader.LoadArchive(bytes.NewReader(archive))
}

func satisfies(version, wanted string) bool {
	if version == wanted {
		return true
	}
	v, err := semver.NewVersion(version)
	if err != nil {
		return false
	}
	constraint, err := semver.NewConstraint(cmp.Or(wanted, "*"))
	return err == nil && constraint.Check(v)
}

func checkVersion(c *chart.Chart, wanted string) error {
	if wanted != "" && !satisfies(c.Metadata.Version, wanted) {
		return fmt.Errorf("the chart has the version %s, and the add-on asks for %s", c.Metadata.Version, wanted)
	}
	return nil
}

// pickVersion returns the wanted version, or else the newest that fits it. As with Helm, a pre-release fits only a
// range that names one.
func pickVersion(offered []string, wanted string) (string, error) {
	if wanted != "" && slices.Contains(offered, wanted) {
		return wanted, nil
	}
	var newest *semver.Version
	for _, text := range offered {
		v, err := semver.NewVersion(text)
		if err == nil && satisfies(text, wanted) && (newest == nil || v.GreaterThan(newest)) {
			newest = v
		}
	}
	if newest == nil {
		return "", fmt.Errorf("none of its %d versions is %s", len(offered), cmp.Or(wanted, "a release"))
	}
	return newest.Original(), nil
}

// A downloader fetches a chart's archive.
type downloader struct {
	transport http.RoundTripper
	// wanted is a version, a range, or "" for the newest.
	wanted string
}

// onlyTLS refuses plain HTTP, to which a redirect, an index or the registry's client may turn, unless it stays on
// this computer.
type onlyTLS struct{ next http.RoundTripper }

func (t onlyTLS) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Hostname()
	address, err := netip.ParseAddr(host)
	isLocal := host == "localhost" || err == nil && address.IsLoopback()
	if request.URL.Scheme != "https" && !isLocal {
		return nil, errors.New("a chart is not downloaded over plain HTTP")
	}
	return t.next.RoundTrip(request)
}

// An indexEntry is one version of a chart in a repository's index.yaml.
type indexEntry struct {
	Version string   `yaml:"version"`
	URLs    []string `yaml:"urls"`
	Digest  string   `yaml:"digest"`
}

// fromRepository takes the last part of the address for a chart's name, and the rest for its repository.
func (d downloader) fromRepository(ctx context.Context, address *url.URL) ([]byte, error) {
	name, indexAddress := path.Base(address.Path), address.JoinPath("..", "index.yaml")
	entry, err := d.findInIndex(ctx, indexAddress, name)
	if err != nil {
		return nil, fmt.Errorf("look for the chart %s in %s: %w", name, shown(indexAddress), err)
	}
	if len(entry.URLs) == 0 {
		return nil, fmt.Errorf("the index has no address for version %s", entry.Version)
	}
	location, err := indexAddress.Parse(entry.URLs[0])
	if err != nil {
		return nil, fmt.Errorf("the index's address for version %s is not a URL", entry.Version)
	}
	if location.Scheme == "oci" {
		d.wanted = entry.Version
		return d.fromRegistry(ctx, location.Host+location.Path)
	}
	archive, err := d.get(ctx, location, maxArchiveSize)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", shown(location), err)
	}
	if want := strings.TrimPrefix(entry.Digest, "sha256:"); want != "" && want != digestOf(string(archive)) {
		return nil, fmt.Errorf("%s does not have the digest that the index gives", shown(location))
	}
	return archive, nil
}

func (d downloader) findInIndex(ctx context.Context, address *url.URL, name string) (indexEntry, error) {
	data, err := d.get(ctx, address, maxIndexSize)
	if err != nil {
		return indexEntry{}, err
	}
	var index struct {
		Entries map[string][]indexEntry `yaml:"entries"`
	}
	if err := yaml.Unmarshal(data, &index); err != nil {
		return indexEntry{}, fmt.Errorf("it is not a repository's index: %.200w", err)
	}
	var versions []string
	for _, entry := range index.Entries[name] {
		versions = append(versions, entry.Version)
	}
	if len(versions) == 0 {
		return indexEntry{}, errors.New("there is no such chart")
	}
	version, err := pickVersion(versions, d.wanted)
	if err != nil {
		return indexEntry{}, err
	}
	return index.Entries[name][slices.Index(versions, version)], nil
}

func (d downloader) get(ctx context.Context, address *url.URL, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	if err := addRepositoryLogin(request); err != nil {
		return nil, err
	}
	reply, err := (&http.Client{Transport: d.transport}).Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err // without the address
	}
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the server answers %s", reply.Status)
	}
	return readAtMost(reply.Body, limit)
}

func readAtMost(from io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(from, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	return data, err
}
