package configrollout

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// contents are a configuration with its manifests apart.
type contents struct {
	// file has add-ons whose manifests are empty.
	file *config.File
	// manifests has one for each add-on, by its name.
	manifests map[string]manifest
}

// A manifest is an add-on's. It is parsed once, when it is new, and its documents then serve in place of that.
type manifest struct {
	reference
	documents []document
	// text is empty if the manifest is in pieces.
	text string
}

// A document is an entry in a manifest's index.
type document struct {
	config.Document
	Sum []byte `json:"sum"`
}

func (m manifest) secrets() []document {
	return slices.DeleteFunc(slices.Clone(m.documents), func(d document) bool { return !d.Secret })
}

// contents returns a revision, without the text of the manifests that are in pieces. The caller may change it.
func (s *Store) contents(ctx context.Context, number int64) (contents, error) {
	stored, err := s.file(ctx, number)
	if err != nil {
		return contents{}, err
	}
	c := contents{file: stored.Clone(), manifests: map[string]manifest{}}
	for i, a := range stored.Cluster.Addons {
		c.file.Cluster.Addons[i].Manifest = ""
		if c.manifests[a.Name], err = s.manifestOf(ctx, a); err != nil {
			return contents{}, fmt.Errorf("revision %d, add-on %s: %w", number, a.Name, err)
		}
	}
	return c, nil
}

// manifestOf takes an add-on as it is stored.
func (s *Store) manifestOf(ctx context.Context, a config.Addon) (manifest, error) {
	r, inPieces, err := referenceIn(a)
	if err != nil {
		return manifest{}, err
	}
	if !inPieces {
		m := s.unread(a.Manifest)
		m.documents, _ = index(a) // What is stored must load whatever it holds.
		return m, nil
	}
	var data bytes.Buffer
	if err := s.copyPieces(ctx, &data, r.Index); err != nil {
		return manifest{}, err
	}
	m := manifest{reference: r}
	err = json.Unmarshal(data.Bytes(), &m.documents)
	return m, err
}

// unread returns a manifest that lacks its documents.
func (s *Store) unread(text string) manifest {
	sum := sumOf(text)
	id := hex.EncodeToString(s.keys[0].Digest("manifest", sum[:])[:16])
	return manifest{reference: reference{ID: id, Sum: sum, Size: len(text)}, text: text}
}

// sumOf hashes a text without a copy of all of it.
func sumOf(text string) checksum {
	hash := sha256.New()
	for from := 0; from < len(text); from += minPiece {
		hash.Write([]byte(text[from:min(from+minPiece, len(text))]))
	}
	return checksum(hash.Sum(nil))
}

func index(a config.Addon) ([]document, error) {
	found, err := a.Documents()
	documents := make([]document, len(found))
	for i, d := range found {
		sum := sumOf(a.Manifest[d.From:d.To])
		documents[i] = document{Document: d, Sum: sum[:16]}
	}
	return documents, err
}

// readNew checks the manifests of a new file. It parses only those that it has not just seen, and base does not have.
func (s *Store) readNew(addons []config.Addon, base contents) (map[string]manifest, error) {
	if err := config.CheckAddonTotals(config.ManifestsSize(addons), 0); err != nil {
		return nil, err
	}
	s.mu.Lock()
	lastRead := s.lastRead
	s.mu.Unlock()
	manifests, read, objects := map[string]manifest{}, map[checksum][]document{}, 0
	var faults []error
	for _, a := range addons {
		m := s.unread(a.Manifest)
		if same, ok := base.manifestWith(a.Name, m.Sum); ok {
			m = same
		} else if m.documents = lastRead[m.Sum]; m.documents == nil {
			var err error
			if m.documents, err = index(a); err != nil {
				faults = append(faults, fmt.Errorf("add-on %s: %w", a.Name, err))
			}
			read[m.Sum] = m.documents
		}
		manifests[a.Name] = m
		objects += len(m.objects())
	}
	if len(faults) > 0 {
		return nil, fmt.Errorf("%.4000s", errors.Join(faults...).Error())
	}
	if err := config.CheckAddonTotals(0, objects); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRead = read
	return manifests, nil
}

func (c contents) manifestWith(addon string, sum checksum) (manifest, bool) {
	m, ok := c.manifests[addon]
	return m, ok && m.Sum == sum
}

// sharing returns c with base's manifests wherever those are the same. They then keep their IDs, which a new cluster
// key would change, and so their hooks do not run again.
func (c contents) sharing(base contents) contents {
	for name, m := range c.manifests {
		if same, ok := base.manifestWith(name, m.Sum); ok {
			c.manifests[name] = same
		}
	}
	return c
}

func (s *Store) text(ctx context.Context, m manifest) (string, error) {
	if !m.sealed() {
		return m.text, nil
	}
	var text strings.Builder
	text.Grow(m.Size)
	err := s.copyPieces(ctx, &text, m.Text)
	return text.String(), err
}

// textsOf returns the texts of some of a manifest's documents, which are in its order. It keeps none of the rest.
func (s *Store) textsOf(ctx context.Context, m manifest, documents []document) ([]string, error) {
	if !m.sealed() {
		texts := make([]string, len(documents))
		for i, d := range documents {
			texts[i] = m.text[d.From:d.To]
		}
		return texts, nil
	}
	if len(documents) == 0 {
		return nil, nil
	}
	picker := &documentPicker{wanted: documents}
	err := s.copyPieces(ctx, picker, m.Text)
	return picker.texts, err
}

// A documentPicker is written a manifest, and keeps the wanted documents.
type documentPicker struct {
	wanted []document
	texts  []string
	// offset counts what has been written, and begun is the start of the next wanted document.
	offset int
	begun  []byte
}

func (p *documentPicker) Write(data []byte) (int, error) {
	end := p.offset + len(data)
	for len(p.wanted) > 0 && p.wanted[0].From <= end {
		d := p.wanted[0]
		p.begun = append(p.begun, data[max(d.From-p.offset, 0):min(d.To, end)-p.offset]...)
		if d.To > end {
			break
		}
		p.wanted, p.texts, p.begun = p.wanted[1:], append(p.texts, string(p.begun)), p.begun[:0]
	}
	p.offset = end
	return len(data), nil
}

func (m manifest) objects() (names []config.ObjectName) {
	for _, d := range m.documents {
		names = append(names, d.Objects...)
	}
	return names
}

func (c contents) size() (size int) {
	for _, m := range c.manifests {
		size += m.Size
	}
	return size
}

func (c contents) sameAddons(other contents) bool {
	return reflect.DeepEqual(c.file.Cluster.Addons, other.file.Cluster.Addons) &&
		maps.EqualFunc(c.manifests, other.manifests, func(a, b manifest) bool { return a.Sum == b.Sum })
}

func (c contents) outlines() (all []kubelink.Outline) {
	for _, a := range c.file.Cluster.Addons {
		m := c.manifests[a.Name]
		unreadable := slices.ContainsFunc(m.documents, func(d document) bool { return d.Unreadable })
		all = append(all, kubelink.Outline{Name: a.Name, Objects: m.objects(), Unreadable: unreadable})
	}
	return all
}

// dropped is [config.Dropped] from c to next.
func (c contents) dropped(next contents) (dropped []config.ObjectName) {
	wanted := map[config.ObjectName]bool{}
	for _, a := range next.outlines() {
		for _, name := range a.Objects {
			wanted[name] = true
		}
	}
	for _, a := range c.outlines() {
		dropped = append(dropped, slices.DeleteFunc(a.Objects, func(n config.ObjectName) bool { return wanted[n] })...)
	}
	return dropped
}
