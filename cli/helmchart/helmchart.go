// Package helmchart turns a Helm chart into an add-on's manifest, with Helm's own library.
//
// The manifest has the objects that "helm upgrade --install" would create, with a [config.Handling] for hooks and
// definitions, and last a Secret that holds the release's record. The record says what the manifest was made from, and
// what the chart's random functions returned. The cluster stores it with the rest, so any computer can tell that there
// is nothing to do, or render the chart again with the same passwords.
package helmchart

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/api/config"
)

// Limits beside Helm's own, which are 300 MiB and 50,000 files unpacked, and subcharts 30 deep.
const (
	maxArchiveSize = 32 << 20
	maxIndexSize   = 128 << 20
	maxValuesSize  = config.MaxSize
	// timeout is for downloading and rendering one chart.
	timeout = 5 * time.Minute
)

// A Release is an add-on with a chart, and what it is rendered for.
type Release struct {
	config.Addon
	// Dir is what its paths are relative to.
	Dir string
	// InForce is the add-on's manifest in the cluster, with its Secrets, or "".
	InForce string
	// AllInForce has those of all add-ons, by name.
	AllInForce map[string]string
	// Earlier has the add-ons that are applied before this one.
	Earlier []Declared
	// Rerender renders the chart even if nothing has changed. Regenerate also forgets what it has generated.
	Rerender, Regenerate bool

	// Cluster returns the way to the apiserver. It is nil if there is no cluster yet.
	Cluster func(context.Context) (*rest.Config, error)
	// OnlyCheck says that the manifest will not be applied, so it may be a guess.
	OnlyCheck bool
	// Transport makes the downloads. Nil is Go's default.
	Transport http.RoundTripper
	// Note tells the user of something that is not an error.
	Note func(text string)
}

// Manifest returns the release's manifest. That is InForce itself if it was made from the same chart and values, which
// takes neither a download nor the apiserver.
func (r Release) Manifest(ctx context.Context) (string, error) {
	in, err := r.read()
	if err != nil {
		return "", err
	}
	last, intact, err := readRecord(r.Name, r.InForce)
	if err != nil && !r.Regenerate {
		return "", fmt.Errorf("%w; to make its passwords and certificates anew, pass --regenerate %s", err, r.Name)
	}
	if last.Namespace != "" && last.Namespace != r.ChartNamespace() {
		return "", fmt.Errorf("it is in the namespace %s, and a release cannot move to %s; "+
			"to install the chart afresh there, give the add-on another name", last.Namespace, r.ChartNamespace())
	}
	if intact && last.Input == in.digest && !r.Rerender && !r.Regenerate {
		r.noteExpiry(last.Generated)
		return r.InForce, nil
	}
	if r.Regenerate {
		last.Generated = nil
	}
	tooSlow := fmt.Errorf("the chart was not downloaded and rendered within %s", timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, tooSlow)
	defer cancel()
	manifest, err := r.renderAnew(ctx, in, last)
	if errors.Is(context.Cause(ctx), tooSlow) {
		return "", tooSlow
	}
	return manifest, err
}

// Identity returns a digest of all that the operator has given for the release. It downloads and renders nothing.
func (r Release) Identity() (string, error) {
	in, err := r.read()
	return in.digest, err
}

func (r Release) renderAnew(ctx context.Context, in input, last record) (string, error) {
	next := record{Format: recordFormat, Namespace: r.ChartNamespace(), Input: in.digest, Source: digestOf(r.Chart)}
	c := in.chart
	if c == nil {
		installed := ""
		if last.Source == next.Source {
			installed = last.Version
		}
		var err error
		if c, err = r.download(ctx, installed); err != nil {
			return "", err
		}
	}
	job, err := r.prepare(ctx, c, in.values, last.Revision)
	if err != nil {
		return "", err
	}
	next.Chart, next.Version, next.Revision = c.Name(), c.Metadata.Version, job.options.Revision
	r.Note(fmt.Sprintf("rendering %s %s", next.Chart, next.Version))
	out, err := r.renderOver(ctx, job, last)
	if err != nil {
		return "", err
	}
	next.Generated = out.generated
	parts, err := split(out.files)
	if err != nil {
		return "", err
	}
	if err := r.checkGuesses(ctx, job, out, parts); err != nil {
		return "", err
	}
	for _, place := range out.replaced {
		r.Note("the certificate in " + place + " is made anew, since it is due or what it is made from has changed")
	}
	r.noteExpiry(next.Generated)
	return writeManifest(r.Name, r.arrange(job.definitions, parts, next), next)
}

// noteExpiry warns of generated certificates, which Helm would have replaced at each upgrade.
func (r Release) noteExpiry(all []generated) {
	for _, g := range all {
		cert := g.certificate()
		if cert == nil || g.Unused || time.Until(cert.NotAfter) > expiryNotice {
			continue
		}
		r.Note(fmt.Sprintf("the certificate in %s ends on %s; to replace it, apply with --rerender %s",
			g.Places[0], cert.NotAfter.Format(time.DateOnly), r.Name))
	}
}
