package membership

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ecdsa"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/keelson-os/keelson/base/pki"
)

// An Update is news of the cluster. One without a revision says nothing of who belongs.
type Update struct {
	// With Whole, Members are all there are at Revision. Otherwise they and Gone are the changes since Base.
	Revision int64     `json:"revision,omitempty"`
	Base     int64     `json:"base,omitempty"`
	Whole    bool      `json:"whole,omitempty"`
	Members  []*Member `json:"members,omitempty"`
	Gone     []string  `json:"gone,omitempty"`
	Records  []*Record `json:"records,omitempty"`
	// Keys are there with Whole, and when they have changed.
	Keys *Keys `json:"keys,omitempty"`
	// Presence is the sender's.
	Presence *Presence `json:"presence,omitempty"`
}

// ErrGap is returned for changes to a revision that the book does not hold.
var ErrGap = errors.New("some changes to the membership were missed")

// A Cache is a node's knowledge of its cluster, which many write and follow.
type Cache struct {
	key pki.Certificate

	mu      sync.Mutex
	view    View
	changed chan struct{}
	news    *News
	// place is where the node is, once it knows that in this boot.
	place    Place
	sessions map[string]*session
}

// News is a chain of updates, so a follower's cost for each does not grow with the cluster.
type News struct {
	// Ready is closed once the other two are set.
	Ready  chan struct{}
	Update Update
	Next   *News
}

// NewCache returns the book of the node with this name and key.
func NewCache(name string, key pki.Certificate, roster List) *Cache {
	return &Cache{
		key:      key,
		view:     View{List: roster, Self: name},
		changed:  make(chan struct{}),
		news:     &News{Ready: make(chan struct{})},
		sessions: map[string]*session{},
	}
}

// Key returns the node's own.
func (b *Cache) Key() *ecdsa.PrivateKey { return b.key.Key }

// View returns what is known now.
func (b *Cache) View() View {
	view, _ := b.Watch()
	return view
}

// Watch also returns a channel that is closed at the next change.
func (b *Cache) Watch() (View, <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.view, b.changed
}

// Views yields what is known now, and after each change until ctx ends. A slow reader skips to the latest.
func (b *Cache) Views(ctx context.Context) iter.Seq[View] {
	return func(yield func(View) bool) {
		for ctx.Err() == nil {
			view, changed := b.Watch()
			if !yield(view) {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

// Follow returns all that is known as one update, and the news after it.
func (b *Cache) Follow() (Update, *News) {
	b.mu.Lock()
	view, news := b.view, b.news
	b.mu.Unlock()
	return view.Whole(), news
}

// Whole returns the view as one update.
func (v View) Whole() Update {
	return Update{
		Revision: v.Revision,
		Whole:    true,
		Keys:     &v.Keys,
		Members:  slices.Collect(maps.Values(v.Members)),
		Records:  slices.Collect(maps.Values(v.Records)),
		Presence: new(v.Presence[v.Self]),
	}
}

func (b *Cache) change(edit func(v *View)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	edit(&b.view)
	b.view.elect()
	close(b.changed)
	b.changed = make(chan struct{})
}

func (b *Cache) tell(u Update) {
	told := b.news
	b.news = &News{Ready: make(chan struct{})}
	told.Update, told.Next = u, b.news
	close(told.Ready)
}

// Apply takes what is new in an update. Its members must come from etcd or a controller; its records may come from anybody.
func (b *Cache) Apply(u Update) (err error) {
	b.change(func(v *View) {
		var news Update
		if u.Revision > v.Revision && !v.Removed {
			if !u.Whole && u.Base != v.Revision {
				err = ErrGap
				return
			}
			news = Update{
				Revision: u.Revision,
				Base:     u.Base,
				Whole:    u.Whole,
				Members:  u.Members,
				Gone:     u.Gone,
				Keys:     u.Keys,
			}
			v.List = v.with(news)
			v.Removed = v.Accepts(v.Self, b.key.Certificate.RawSubjectPublicKeyInfo) == nil
		}
		if news.Records = b.takeRecords(u.Records); news.Revision != 0 || news.Records != nil {
			b.tell(news)
		}
	})
	return err
}

func (r List) with(u Update) List {
	members := map[string]*Member{}
	if !u.Whole {
		maps.Copy(members, r.Members)
	}
	for _, m := range u.Members {
		members[m.Name] = m
	}
	for _, name := range u.Gone {
		delete(members, name)
	}
	records := maps.Clone(r.Records)
	maps.DeleteFunc(records, func(name string, _ *Record) bool {
		return !members[name].Accepted() || !bytes.Equal(members[name].Key, r.Members[name].Key)
	})
	keys := *cmp.Or(u.Keys, &r.Keys)
	// A controller that has gone back to an earlier release writes the keys without them.
	keys.Revocations = keys.Revocations.OrElse(r.Keys.Revocations)
	return List{Revision: u.Revision, Members: members, Records: records, Keys: keys}
}

func (b *Cache) takeRecords(offered []*Record) (taken []*Record) {
	v := &b.view
	for _, r := range offered {
		if r == nil {
			continue
		}
		known, m := v.Records[r.Name], v.Members[r.Name]
		// Our own record from before a cut can have the number of the one that replaced it.
		mistaken := r.Name == v.Self && b.place.Address.IsValid() && r.Place != b.place
		isNew := known == nil || r.Number > known.Number || mistaken && r.Number == known.Number
		if !isNew || !m.Accepted() || !r.holds(m) {
			continue
		}
		if mistaken {
			r = sign(b.key.Key, v.Self, r.Number+1, b.place)
		}
		if taken == nil {
			v.Records = cloned(v.Records)
		}
		v.Records[r.Name], taken = r, append(taken, r)
	}
	return taken
}

func cloned[V any](m map[string]V) map[string]V {
	if m == nil {
		return map[string]V{}
	}
	return maps.Clone(m)
}

// MoveTo says where this node is.
func (b *Cache) MoveTo(place Place) {
	b.change(func(v *View) {
		b.place = place
		number := uint64(1)
		if known := v.Records[v.Self]; known != nil && known.Place == place {
			return
		} else if known != nil {
			number += known.Number
		}
		b.tell(Update{Records: b.takeRecords([]*Record{sign(b.key.Key, v.Self, number, place)})})
	})
}
