package configrollout

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/keelson-os/keelson/api/config"
)

// Limits on a difference, which must fit in a reply and takes quadratic time.
const (
	// maxWhole is the size, before and after together, up to which a manifest is compared whole.
	maxWhole = 64 << 10
	// maxCompared is how much text of all manifests is compared. Of the rest, only the objects' names are.
	maxCompared   = 512 << 10
	maxDifference = 1 << 20
)

// difference returns a unified diff, with the secrets hidden.
func (s *Store) difference(ctx context.Context, from, to contents) (string, error) {
	before, after := map[string]string{}, map[string]string{}
	left := maxCompared
	for _, a := range slices.Concat(to.file.Cluster.Addons, from.file.Cluster.Addons) {
		if _, done := before[a.Name]; done {
			continue
		}
		was, now, err := s.compared(ctx, from.manifests[a.Name], to.manifests[a.Name], left)
		if err != nil {
			return "", err
		}
		before[a.Name], after[a.Name], left = was, now, left-len(was)-len(now)
	}
	a, err := s.linesOf(from.file, before)
	if err != nil {
		return "", err
	}
	b, err := s.linesOf(to.file, after)
	if err != nil {
		return "", err
	}
	text, err := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: a, B: b, Context: 3})
	if len(text) > maxDifference {
		end := strings.LastIndexByte(text[:maxDifference], '\n') + 1
		text = text[:end] + "(The rest of the difference is left out.)\n"
	}
	return text, err
}

func (s *Store) linesOf(f *config.File, manifests map[string]string) ([]string, error) {
	f = s.hideSecrets(f)
	for i, a := range f.Cluster.Addons {
		f.Cluster.Addons[i].Manifest = manifests[a.Name]
	}
	text, err := f.YAML()
	return slices.Collect(strings.Lines(string(text))), err
}

// compared returns the texts that stand for an add-on's two manifests in a difference. They differ if those do.
func (s *Store) compared(ctx context.Context, from, to manifest, room int) (was, now string, err error) {
	if from.Sum == to.Sum {
		return "(unchanged)", "(unchanged)", nil
	}
	gone, come := from.documentsNotIn(to), to.documentsNotIn(from)
	show := func(m manifest, documents []document) (string, error) {
		switch {
		case from.Size+to.Size <= min(room, maxWhole):
			return s.hiddenText(ctx, m)
		case sizeOf(gone)+sizeOf(come) <= room:
			return s.excerpt(ctx, m, documents)
		}
		return s.summary(m, documents), nil
	}
	if was, err = show(from, gone); err != nil {
		return "", "", err
	}
	now, err = show(to, come)
	return was, now, err
}

func (m manifest) documentsNotIn(other manifest) []document {
	sums := map[string]bool{}
	for _, d := range other.documents {
		sums[string(d.Sum)] = true
	}
	return slices.DeleteFunc(slices.Clone(m.documents), func(d document) bool { return sums[string(d.Sum)] })
}

func sizeOf(documents []document) (size int) {
	for _, d := range documents {
		size += d.To - d.From
	}
	return size
}

// heading differs between two manifests even if they have the same documents, in another order.
func (s *Store) heading(m manifest) string {
	return fmt.Sprintf("# %d objects in %d KiB, version %s; only what differs is shown\n",
		len(m.objects()), m.Size>>10, s.version(m.Sum[:]))
}

func (s *Store) version(sum []byte) string {
	return fmt.Sprintf("%.4x", s.keys[0].Digest("version", sum))
}

// excerpt returns some documents of a manifest.
func (s *Store) excerpt(ctx context.Context, m manifest, documents []document) (string, error) {
	texts, err := s.textsOf(ctx, m, documents)
	if err != nil {
		return "", err
	}
	parts := []string{s.heading(m)}
	for i, text := range texts {
		if documents[i].Secret {
			text = config.ReplaceDocument(text, s.placeholder)
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, "---\n"), nil
}

// summary names the objects in some documents of a manifest.
func (s *Store) summary(m manifest, documents []document) string {
	var text strings.Builder
	text.WriteString(s.heading(m))
	for _, d := range documents {
		for _, name := range d.Objects {
			words := strings.Join(strings.Fields(name.String()), " ")
			fmt.Fprintf(&text, "# %.300s, version %s\n", words, s.version(d.Sum))
		}
	}
	return text.String()
}
