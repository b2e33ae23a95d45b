package membership

import (
	"context"
	"crypto/ecdsa"
	"errors"
	"iter"
	"maps"
	"sync"

	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/base/pki"
)

// ErrGap is returned for an update that builds on a revision which the cache does not hold.
var ErrGap = errors.New("some changes to the membership were missed")

// A Cache holds what one node knows of its cluster. It is safe for concurrent use.
type Cache struct {
	key pki.Certificate

	// Views share their maps, so a change replaces a map and never writes to one.
	mu      sync.Mutex
	view    View
	changes notify.Notifier
	// feed is the entry that the next update fills.
	feed *feedEntry
	// endpoint is this node's own. It is zero until the network is up in this boot.
	endpoint Endpoint
	sessions map[string]*session
	// holds are this node's uses of the restart lock.
	holds []*Hold
}

// NewCache returns a cache that starts with a list, for the node with this name and key.
func NewCache(name string, key pki.Certificate, list List) *Cache {
	return &Cache{
		key:      key,
		view:     View{List: list, Self: name},
		feed:     newFeedEntry(),
		sessions: map[string]*session{},
	}
}

// Key returns the node's private key.
func (c *Cache) Key() *ecdsa.PrivateKey { return c.key.Key }

// View returns the present view. Later changes do not alter it.
func (c *Cache) View() View {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.view
}

// Watch returns the present view, and a channel that is closed at the next change.
func (c *Cache) Watch() (View, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.view, c.changes.Changed()
}

// Changed returns a channel that is closed at the next change.
func (c *Cache) Changed() <-chan struct{} { return c.changes.Changed() }

// Views yields the present view, and another after each change until ctx ends. A slow reader skips to the latest.
func (c *Cache) Views(ctx context.Context) iter.Seq[View] {
	return func(yield func(View) bool) {
		for ctx.Err() == nil {
			view, changed := c.Watch()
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

// Subscribe returns the present view as one update, and the feed of all later ones.
func (c *Cache) Subscribe() (Update, *Feed) {
	c.mu.Lock()
	view, feed := c.view, &Feed{unread: c.feed}
	c.mu.Unlock()
	return view.Whole(), feed
}

// endChange wakes those who watch, and releases the lock.
func (c *Cache) endChange() {
	defer c.mu.Unlock()
	c.view.chooseActive()
	c.changes.Notify()
}

// publish appends an update to the feed. The caller holds the lock.
func (c *Cache) publish(u Update) {
	last := c.feed
	c.feed = newFeedEntry()
	last.update, last.next = u, c.feed
	close(last.ready)
}

// Apply takes what is new in an update, and passes that on to subscribers. The update's members and keys must come
// from etcd or from a controller. Its records may come from anybody, since they are signed.
func (c *Cache) Apply(u Update) error {
	c.mu.Lock()
	defer c.endChange()
	v := &c.view
	var taken Update
	if u.Revision > v.Revision && !v.Removed {
		if !u.Whole && u.Base != v.Revision {
			return ErrGap
		}
		taken = u
		taken.Presence = nil
		v.List = v.with(u)
		v.forgetReleases(u.Gone)
		v.Removed = v.Accepts(v.Self, c.key.Certificate.RawSubjectPublicKeyInfo) == nil
	}
	taken.Records = c.takeRecords(u.Records)
	if taken.Revision != 0 || taken.Records != nil {
		c.publish(taken)
	}
	return nil
}

// takeRecords stores those records that are new and genuine, and returns them. The caller holds the lock.
func (c *Cache) takeRecords(offered []*Record) []*Record {
	v := &c.view
	var taken []*Record
	for _, r := range offered {
		if r == nil {
			continue
		}
		known, m := v.Records[r.Name], v.Members[r.Name]
		// After a power cut, others may hold a record of this node's that it never saved. That record can even have
		// the same number as the one which this node has signed since.
		ownOutdated := r.Name == v.Self && c.endpoint.Address.IsValid() && r.Endpoint != c.endpoint
		isNew := known == nil || r.Number > known.Number || (ownOutdated && r.Number == known.Number) ||
			r.completes(known)
		if !isNew || known.completes(r) || !m.Accepted() || !r.validFor(m) {
			continue
		}
		if ownOutdated {
			r = signRecord(c.key.Key, v.Self, r.Number+1, c.endpoint)
		}
		if taken == nil {
			v.Records = writableCopy(v.Records)
		}
		v.Records[r.Name] = r
		taken = append(taken, r)
	}
	return taken
}

// writableCopy is like [maps.Clone], but never returns nil.
func writableCopy[V *Record | Presence | bool](m map[string]V) map[string]V {
	if m == nil {
		return map[string]V{}
	}
	return maps.Clone(m)
}

// SetEndpoint records where this node can be reached, and signs a new record if that has changed.
func (c *Cache) SetEndpoint(endpoint Endpoint) {
	c.mu.Lock()
	defer c.endChange()
	c.endpoint = endpoint
	number := uint64(1)
	if known := c.view.Records[c.view.Self]; known != nil {
		if known.Endpoint == endpoint {
			return
		}
		number = known.Number + 1
	}
	record := signRecord(c.key.Key, c.view.Self, number, endpoint)
	c.publish(Update{Records: c.takeRecords([]*Record{record})})
}
