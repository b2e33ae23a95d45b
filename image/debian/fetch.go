package debian

import (
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"slices"
)

// Fetch unpacks the packages of a request under cache/name, from the source that the environment names. It takes the
// versions that the lock pins wherever the source or the cache still has them. The lock may be nil.
func Fetch(ctx context.Context, cache, name string, request Request, lock Lock) (*Tree, Selection, error) {
	f := fetcher{cache: cache, name: name, request: request, lock: lock}
	if usesApt() {
		return f.fromApt(ctx)
	}
	index, err := Open(ctx)
	if err != nil {
		return nil, Selection{}, err
	}
	index.addCached(cache, lock)
	return f.from(ctx, index)
}

type fetcher struct {
	cache, name string
	request     Request
	lock        Lock
}

// from chooses and unpacks. If a listed file turns out to be gone, it chooses again without it.
func (f fetcher) from(ctx context.Context, index *Index) (*Tree, Selection, error) {
	var gone []error
	for {
		selection, err := index.choose(f.request, f.lock)
		if err != nil {
			return nil, Selection{}, errors.Join(append(gone, err)...)
		}
		tree, err := Unpack(ctx, f.cache, f.name, selection.Packages)
		failed, ok := errors.AsType[*packageError](err)
		if !ok || !errors.Is(failed, errGone) {
			return tree, selection, err
		}
		// A library that is not listed passes for a virtual package, so one that has no other version must fail here.
		index.gone[failed.pin.SHA256] = true
		if _, other := index.newest(failed.pin.Name); !other && failed.pin.Name != selection.Kernel {
			return nil, Selection{}, err
		}
		gone = append(gone, err)
	}
}

// fromApt uses the host's lists if they lead to every pinned package. Otherwise they may be stale: older than the
// lock, or naming files that the mirror has dropped. So it tries again with lists of its own, which takes no root.
func (f fetcher) fromApt(ctx context.Context) (*Tree, Selection, error) {
	hostIndex, err := apt{}.index(ctx, f.cache, f.lock)
	if err != nil {
		return nil, Selection{}, err
	}
	if tree, selection, ok := f.asPinned(ctx, hostIndex); ok {
		return tree, selection, nil
	}

	log.Print("apt's lists lack a package or may be stale; fetching fresh ones into the cache")
	own := aptIn(f.cache)
	updateErr := own.update(ctx)
	if updateErr != nil {
		// One repository that is broken fails the update, although the lists of the others have arrived.
		log.Printf("warning: %v", updateErr)
	}
	index, err := own.index(ctx, f.cache, f.lock)
	if err != nil {
		return nil, Selection{}, err
	}
	if len(f.request.Firmware) > 0 {
		// If the firmware is in the cache, this does no harm. If not, choosing it fails.
		if err := own.addFirmware(ctx, index, f.cache, f.lock); err != nil {
			log.Printf("warning: %v", err)
		}
	}
	tree, selection, err := f.from(ctx, index)
	incomplete := err != nil || hostIndex.listsAny(selection.Missing)
	if updateErr != nil && incomplete && !errors.Is(err, ErrWrongHash) {
		return f.from(ctx, hostIndex) // The host may be offline, and the cache may have what its lists name.
	}
	return tree, selection, err
}

// asPinned reports false if a pin would be lost or anything fails. The caller's next try reports why.
func (f fetcher) asPinned(ctx context.Context, index *Index) (*Tree, Selection, bool) {
	selection, err := index.choose(f.request, f.lock)
	if err != nil || selection.losesAPin(f.lock) {
		return nil, Selection{}, false
	}
	// The cache alone can supply every pin. Lists that are empty do not show that an optional package is not on offer.
	if len(selection.Missing) > 0 && !index.listsAny(f.request.Required) {
		return nil, Selection{}, false
	}
	tree, err := Unpack(ctx, f.cache, f.name, selection.Packages)
	return tree, selection, err == nil
}

// listsAny reports whether the source itself, and not only the cache, offers one of the packages.
func (x *Index) listsAny(names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, found := x.newest(name)
		return found
	})
}

// Refresh returns a lock that pins the newest version of every package of a request. It downloads no package.
// An optional package that this source lacks keeps its old pin, so that one host does not unpin it for all others.
func Refresh(ctx context.Context, cache string, request Request, old Lock) (Lock, error) {
	index, err := openFresh(ctx, cache, request)
	if err != nil {
		return nil, err
	}
	selection, err := index.choose(request, nil)
	if err != nil {
		return nil, err
	}
	lock := Lock{}
	for _, p := range selection.Packages {
		// A refresh must not bless a file that has changed under its version.
		if _, _, err := index.pinned(old[p.Package]); err != nil {
			return nil, err
		}
		lock[p.Package] = p.Pin()
	}
	for _, name := range selection.Missing {
		if pin, ok := old[name]; ok {
			lock[name] = pin
		}
	}
	return lock, nil
}

func openFresh(ctx context.Context, cache string, request Request) (*Index, error) {
	if !usesApt() {
		return Open(ctx)
	}
	own := aptIn(cache)
	if err := own.update(ctx); err != nil {
		return nil, err
	}
	index, err := own.index(ctx, cache, nil)
	if err != nil || len(request.Firmware) == 0 {
		return index, err
	}
	return index, own.addFirmware(ctx, index, cache, nil)
}

// addCached lists the pinned packages that an earlier build has left in the cache, since the source may have dropped
// them. A file that is missing or damaged is passed over, and fetched again.
func (x *Index) addCached(cache string, lock Lock) {
	for _, pin := range lock {
		file := filepath.Join(cache, debsDir, pin.fileName())
		data, err := os.ReadFile(file)
		if err != nil || hashOf(data) != pin.SHA256 {
			continue
		}
		if paragraph, err := describe(data, pin.SHA256); err == nil {
			x.add(paragraph, origin{download: copyFrom(file), onlyIfPinned: true})
		}
	}
}
