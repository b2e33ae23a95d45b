package addons

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
)

// inventoryName names the ConfigMap in kube-system that lists what has been applied, so that any controller can take
// over.
const inventoryName = "keelson-addons"

// The ConfigMap's keys. The first release lists names under namesKey, and deletes whatever it finds there and does not
// want. So those names are taken over as adopted, and the list is left empty in case a controller of that release
// becomes the active one again.
const (
	recordsKey = "objects"
	namesKey   = "inventory"
	// compressedKey takes the place of recordsKey above maxPlainRecords, since a ConfigMap holds 1 MiB.
	compressedKey   = "objects.gz"
	maxPlainRecords = 256 << 10
)

// failedHookPrefix, with an add-on's name, is the annotation that says why its hook has failed.
const failedHookPrefix = "failed-hook.keelson.io/"

var (
	recordsFormat = atomicfile.Format[storedRecords]{Name: "keelson-addon-objects", Version: 1}
	namesFormat   = atomicfile.Format[[]config.ObjectName]{Name: "keelson-addons", Version: 1}
)

type storedRecords struct {
	// Revision is the last one that the applier has been through.
	Revision int64    `json:"revision"`
	Objects  []record `json:"objects"`
	// Releases are by add-on.
	Releases map[string]release `json:"releases,omitempty"`
}

// A record stands for an object that has been applied.
type record struct {
	config.ObjectName
	// UID is empty if it is not known.
	UID types.UID `json:"uid,omitempty"`
	// Created says that applying it made the object with this UID. Otherwise it was adopted.
	Created bool `json:"created,omitempty"`
	// From is the digest of the manifest's object that was applied, if that is meant to finish.
	From string `json:"from,omitempty"`
	// Ran is the digest of the manifest's object if it has had its one run, and so must not be created again.
	Ran string `json:"ran,omitempty"`
}

// An inventory is the ConfigMap as it was read, with the changes since.
type inventory struct {
	revision int64
	records  map[config.ObjectName]record
	releases map[string]release
	// failures says why a hook has failed, by add-on. Each is an annotation, so that an operator can remove it.
	failures map[string]string
	// stored is nil while there is none.
	stored *corev1.ConfigMap
}

func newInventory() *inventory {
	return &inventory{
		records:  map[config.ObjectName]record{},
		releases: map[string]release{},
		failures: map[string]string{},
	}
}

func (inv *inventory) sorted() []record {
	return slices.SortedFunc(maps.Values(inv.records), func(a, b record) int {
		return cmp.Or(rank(b.ObjectName)-rank(a.ObjectName), cmp.Compare(a.Kind, b.Kind),
			cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Group, b.Group))
	})
}

// note records an object. It stays a created one for as long as its UID stays, under any name.
func (inv *inventory) note(r record) {
	if old := inv.records[r.ObjectName]; old.UID == r.UID && (old.Created || !r.Created) {
		return
	}
	for _, other := range inv.records {
		if other.UID == r.UID && other.Created {
			r.Created = true
		}
	}
	inv.records[r.ObjectName] = r
}

// A store reads and writes the inventory.
type store struct {
	client client

	mu sync.Mutex
	// unsaved has what was created or has run since the last save. That may show only once, and a save may fail.
	unsaved map[config.ObjectName]record
}

func (s *store) noteUnsaved(r record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsaved == nil {
		s.unsaved = map[config.ObjectName]record{}
	}
	s.unsaved[r.ObjectName] = r
}

// hasUnsaved reports whether something was created or has run since the last save.
func (s *store) hasUnsaved() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.unsaved) > 0
}

func (s *store) load(ctx context.Context) (*inventory, error) {
	s.mu.Lock()
	unsaved := maps.Clone(s.unsaved)
	s.mu.Unlock()
	inv, err := s.read(ctx)
	if err != nil {
		return nil, fmt.Errorf("read the ConfigMap kube-system/%s: %w", inventoryName, err)
	}
	maps.Copy(inv.records, unsaved)
	return inv, nil
}

func (s *store) read(ctx context.Context) (*inventory, error) {
	inv := newInventory()
	stored, err := s.client.configMaps.Get(ctx, inventoryName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return inv, nil
	}
	if err != nil {
		return nil, err
	}
	inv.stored = stored
	return inv, s.decode(inv)
}

func (s *store) decode(inv *inventory) error {
	if text, ok := inv.stored.Data[namesKey]; ok {
		names, err := namesFormat.Decode([]byte(text))
		if err != nil {
			return err
		}
		for _, name := range names {
			if p, err := s.client.locate(name); err == nil { // each has a namespace there, whatever its kind
				name = p.name
			}
			inv.records[name] = record{ObjectName: name}
		}
	}
	for key, cause := range inv.stored.Annotations {
		if name, ok := strings.CutPrefix(key, failedHookPrefix); ok {
			inv.failures[name] = cause
		}
	}
	text, found, err := recordsIn(inv.stored)
	if err != nil || !found {
		return err
	}
	content, err := recordsFormat.Decode(text)
	if err != nil {
		return err
	}
	inv.revision = content.Revision
	maps.Copy(inv.releases, content.Releases)
	for _, r := range content.Objects {
		inv.records[r.ObjectName] = r
	}
	return nil
}

func recordsIn(stored *corev1.ConfigMap) (text []byte, found bool, err error) {
	compressed, found := stored.BinaryData[compressedKey]
	if !found {
		plain, found := stored.Data[recordsKey]
		return []byte(plain), found, nil
	}
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, true, err
	}
	text, err = io.ReadAll(io.LimitReader(reader, config.MaxAddonsSize))
	return text, true, err
}

// encode returns the ConfigMap that holds the inventory.
func (inv *inventory) encode() (*corev1.ConfigMap, error) {
	records, err := recordsFormat.Encode(storedRecords{inv.revision, inv.sorted(), inv.releases})
	if err != nil {
		return nil, err
	}
	names, err := namesFormat.Encode([]config.ObjectName{})
	if err != nil {
		return nil, err
	}
	next := cmp.Or(inv.stored.DeepCopy(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: inventoryName}})
	maps.DeleteFunc(next.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, failedHookPrefix) })
	for name, cause := range inv.failures {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, failedHookPrefix+name, cause)
	}
	next.Data, next.BinaryData = map[string]string{namesKey: string(names)}, nil
	if len(records) <= maxPlainRecords {
		next.Data[recordsKey] = string(records)
		return next, nil
	}
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	if _, err := writer.Write(records); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	next.BinaryData = map[string][]byte{compressedKey: compressed.Bytes()}
	return next, nil
}

// save writes only what differs, and fails if somebody else has written since the load.
func (s *store) save(ctx context.Context, inv *inventory) error {
	next, err := inv.encode()
	if err != nil {
		return err
	}
	switch {
	case inv.stored == nil:
		next, err = s.client.configMaps.Create(ctx, next, metav1.CreateOptions{})
	case !equality.Semantic.DeepEqual(next, inv.stored):
		next, err = s.client.configMaps.Update(ctx, next, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write the ConfigMap kube-system/%s: %w", inventoryName, err)
	}
	inv.stored = next
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsaved = nil
	return nil
}
