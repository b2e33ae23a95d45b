package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// Limits on the manifests of a configuration's add-ons.
const (
	// MaxAddonsSize and MaxAddonObjects hold for all manifests together.
	MaxAddonsSize   = 32 << 20
	MaxAddonObjects = 5000
	// maxDocumentSize bounds the memory that reading a manifest takes, since that goes one document at a time.
	maxDocumentSize = 4 << 20
)

var errAddonsTooLarge = fmt.Errorf("the manifests of all add-ons are larger than %d MiB", MaxAddonsSize>>20)

// A Document is the part of a manifest between two lines of "---".
type Document struct {
	// From and To are its offsets in the manifest.
	From int `json:"from"`
	To   int `json:"to"`
	// Objects are named as [Dropped] names them.
	Objects []ObjectName `json:"objects,omitempty"`
	// Secret says that [File.MapSecrets] takes it for a secret.
	Secret bool `json:"secret,omitempty"`
	// Unreadable says that it may hold more objects than are named.
	Unreadable bool `json:"unreadable,omitempty"`
}

// Documents reads the manifest, and returns the documents that hold anything. The error is what a new file would be
// refused for, and the documents come with it.
func (a Addon) Documents() ([]Document, error) {
	documents, faults := a.documents()
	return documents, errors.Join(faults...)
}

func (a Addon) documents() (documents []Document, faults []error) {
	r := newManifestReader()
	for d := range splitDocuments(a.Manifest) {
		before := len(r.faults)
		r.read(a.Manifest[d.from:d.to], d.line)
		next := Document{From: d.from, To: d.to, Unreadable: len(r.faults) > before}
		next.Secret = next.Unreadable || slices.ContainsFunc(r.objects, hasSecret)
		for _, data := range r.named {
			next.Objects = append(next.Objects, nameOf(data))
		}
		if r.gaveUp() { // All the rest counts as a part of this one.
			next.To = len(a.Manifest)
			documents = append(documents, next)
			break
		}
		if next.Secret || next.Objects != nil {
			documents = append(documents, next)
		}
	}
	if len(r.faults) == 0 && !utf8.ValidString(a.Manifest) {
		r.faults = append(r.faults, errors.New("it is not UTF-8"))
	}
	return documents, slices.Concat(r.faults, r.losses)
}

// EachObject is [Addon.Objects] for a large manifest: it keeps no object once visit has had it.
func (a Addon) EachObject(visit func(json.RawMessage)) error {
	r := newManifestReader()
	for d := range splitDocuments(a.Manifest) {
		r.read(a.Manifest[d.from:d.to], d.line)
		for _, o := range r.objects {
			visit(o)
		}
	}
	return errors.Join(r.faults...)
}

// A documentSpan is where a document is in its manifest. line counts the lines before it.
type documentSpan struct{ from, to, line int }

var separator = regexp.MustCompile(`^---[ \t]*(#.*)?\n?$`)

// splitDocuments also yields the empty documents, so there is a separator between any two.
func splitDocuments(manifest string) iter.Seq[documentSpan] {
	return func(yield func(documentSpan) bool) {
		var d documentSpan
		lines := 0
		for text := range strings.Lines(manifest) {
			lines++
			next := d.to + len(text)
			if strings.HasPrefix(text, "---") && separator.MatchString(text) {
				if !yield(d) {
					return
				}
				d.from, d.line = next, lines
			}
			d.to = next
		}
		yield(d)
	}
}

// mapDocuments replaces each document in a manifest, and keeps what is between them.
func mapDocuments(manifest string, change func(document string) string) string {
	var out strings.Builder
	out.Grow(len(manifest))
	end := 0
	for d := range splitDocuments(manifest) {
		out.WriteString(manifest[end:d.from])
		out.WriteString(change(manifest[d.from:d.to]))
		end = d.to
	}
	return out.String()
}

// CheckManifests returns what [Parse] would say of these add-ons' manifests.
func CheckManifests(addons []Addon) error {
	return collectFaults(func(fault faultFunc) { checkManifests(fault.in("Cluster"), addons) })
}

// onlyPath matches a text that is a path and no object.
var onlyPath = regexp.MustCompile(`^(?:[A-Za-z]:)?[\pL\d_ ~./\\-]+\n?$`)

// checkManifests is for a file that is newly given. What a cluster has stored must load whatever its manifests
// hold, so [File.Validate] leaves them alone.
func checkManifests(fault faultFunc, addons []Addon) {
	if err := CheckAddonTotals(ManifestsSize(addons), 0); err != nil {
		fault("addons", err)
		return
	}
	objects := 0
	for i, a := range addons[:min(len(addons), maxListLength)] {
		documents, faults := a.documents()
		if len(faults) > 0 && onlyPath.MatchString(a.Manifest) {
			faults = []error{errors.New(`it takes the objects' text; for a path, write "file" in place of "manifest"`)}
		}
		for _, err := range faults {
			fault(itemPath("addons", i)+".manifest", fmt.Errorf("add-on %.100s: %w", a.Name, err))
		}
		for _, d := range documents {
			objects += len(d.Objects)
		}
	}
	fault("addons", CheckAddonTotals(0, objects))
}

// ManifestsSize returns the bytes of all manifests.
func ManifestsSize(addons []Addon) (size int) {
	for _, a := range addons {
		size += len(a.Manifest)
	}
	return size
}

// CheckAddonTotals holds the bytes and the objects of all manifests to their limits.
func CheckAddonTotals(size, objects int) error {
	switch {
	case size > MaxAddonsSize:
		return errAddonsTooLarge
	case objects > MaxAddonObjects:
		return fmt.Errorf("all add-ons have %d objects, and may have %d", objects, MaxAddonObjects)
	}
	return nil
}
