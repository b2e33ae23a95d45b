package configrollout

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"

	"github.com/keelson-os/keelson/api/config"
)

// Shown is a revision as a user gets it.
type Shown struct {
	Revision int64
	File     *config.File
	// ManifestsLeftOut says that all are empty, since they are too large for one reply. [Store.EachManifest] has them.
	ManifestsLeftOut bool
}

// Resolve returns the number of the revision in force for 0, and any other number as it is.
func (s *Store) Resolve(ctx context.Context, number int64) (int64, error) {
	h, err := s.Head(ctx)
	return cmp.Or(number, h.Base), err
}

func (s *Store) show(ctx context.Context, number int64) (Shown, contents, error) {
	number, err := s.Resolve(ctx, number)
	if err != nil {
		return Shown{}, contents{}, err
	}
	c, err := s.contents(ctx, number)
	if err != nil {
		return Shown{}, contents{}, err
	}
	return Shown{Revision: number, File: s.hideSecrets(c.file)}, c, nil
}

// Get returns a revision with its secrets hidden. 0 asks for the revision in force.
func (s *Store) Get(ctx context.Context, number int64) (Shown, error) {
	shown, c, err := s.show(ctx, number)
	if err != nil {
		return Shown{}, err
	}
	if c.size() > maxRevisionSize { // which the first release never stored, so its programs get all that they did
		shown.ManifestsLeftOut = true
		return shown, nil
	}
	for i, a := range shown.File.Cluster.Addons {
		if shown.File.Cluster.Addons[i].Manifest, err = s.hiddenText(ctx, c.manifests[a.Name]); err != nil {
			return Shown{}, err
		}
	}
	return shown, nil
}

// GetRedacted is [Store.Get] with only what [config.File.Redacted] leaves.
func (s *Store) GetRedacted(ctx context.Context, number int64) (Shown, error) {
	shown, c, err := s.show(ctx, number)
	if err != nil {
		return Shown{}, err
	}
	shown.File = shown.File.Redacted()
	for i, a := range shown.File.Cluster.Addons {
		m := c.manifests[a.Name]
		m.documents = slices.DeleteFunc(m.documents, func(d document) bool { return d.Secret })
		shown.File.Cluster.Addons[i].Manifest = config.Outline(m.objects())
	}
	return shown, nil
}

// EachManifest calls visit with each add-on of a revision, and its manifest.
func (s *Store) EachManifest(
	ctx context.Context, number int64, withSecrets bool, visit func(addon, manifest string) error,
) error {
	c, err := s.contents(ctx, number)
	if err != nil {
		return err
	}
	read := s.hiddenText
	if withSecrets {
		read = s.text
	}
	for _, a := range c.file.Cluster.Addons {
		text, err := read(ctx, c.manifests[a.Name])
		if err != nil {
			return err
		}
		if err := visit(a.Name, text); err != nil {
			return err
		}
	}
	return nil
}

// declaredAddons returns a stored revision's add-ons as kubelink.Declared has them.
func declaredAddons(f *config.File) (addons []config.Addon, stored map[string]string, err error) {
	stored = map[string]string{}
	for _, a := range f.Cluster.Addons {
		r, inPieces, err := referenceIn(a)
		if err != nil {
			return nil, nil, fmt.Errorf("add-on %s: %w", a.Name, err)
		}
		if inPieces {
			a.Manifest, stored[a.Name] = "", r.ID
		}
		addons = append(addons, a)
	}
	return addons, stored, nil
}

// A manifestHandler answers kubelink.FetchManifest.
type manifestHandler struct{ store *Store }

func (h manifestHandler) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r, err := h.find(request)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(r.Size))
	_ = h.store.copyPieces(request.Context(), w, r.Text) // The answer then ends before its length, which is an error.
}

func (h manifestHandler) find(request *http.Request) (reference, error) {
	name := request.FormValue("addon")
	number, err := strconv.ParseInt(request.FormValue("revision"), 10, 64)
	if err != nil {
		return reference{}, err
	}
	f, err := h.store.file(request.Context(), number)
	if err != nil {
		return reference{}, err
	}
	for _, a := range f.Cluster.Addons {
		if r, inPieces, err := referenceIn(a); a.Name == name && inPieces {
			return r, err
		}
	}
	return reference{}, fmt.Errorf("revision %d has no add-on %s in pieces", number, name)
}
