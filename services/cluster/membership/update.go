package membership

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
)

// An Update carries changes from one node's cache to another's. One without a revision says nothing of who belongs.
type Update struct {
	// With Whole, Members are all the members at Revision. Otherwise they and Gone are the changes since Base.
	Revision int64     `json:"revision,omitempty"`
	Base     int64     `json:"base,omitempty"`
	Whole    bool      `json:"whole,omitempty"`
	Members  []*Member `json:"members,omitempty"`
	Gone     []string  `json:"gone,omitempty"`
	Records  []*Record `json:"records,omitempty"`
	// Keys are set with Whole, and when they have changed.
	Keys *Keys `json:"keys,omitempty"`
	// Presence is the state of the controller that sends the update.
	Presence *Presence `json:"presence,omitempty"`
}

// A feedEntry is one link of the list of a cache's updates. Each reader walks the list at its own pace, so the cost of
// an update to a reader does not grow with the size of the cluster.
type feedEntry struct {
	// ready is closed once update and next are set.
	ready  chan struct{}
	update Update
	next   *feedEntry
}

func newFeedEntry() *feedEntry { return &feedEntry{ready: make(chan struct{})} }

// A Feed gives one reader a cache's updates, in order. It holds on to those that the reader has not taken yet.
type Feed struct{ unread *feedEntry }

// Updates yields each update, until ctx ends.
func (f *Feed) Updates(ctx context.Context) iter.Seq[Update] {
	return func(yield func(Update) bool) {
		for {
			entry := f.unread
			select {
			case <-entry.ready:
			case <-ctx.Done():
				return
			}
			f.unread = entry.next
			if !yield(entry.update) {
				return
			}
		}
	}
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

// with returns the list after an update's changes to the members and the keys. It drops the records of members that
// have left or have a new key, and adds none.
func (l List) with(u Update) List {
	members := map[string]*Member{}
	if !u.Whole {
		maps.Copy(members, l.Members)
	}
	for _, m := range u.Members {
		members[m.Name] = m
	}
	for _, name := range u.Gone {
		delete(members, name)
	}
	records := maps.Clone(l.Records)
	maps.DeleteFunc(records, func(name string, _ *Record) bool {
		return !members[name].Accepted() || !bytes.Equal(members[name].Key, l.Members[name].Key)
	})
	keys := *cmp.Or(u.Keys, &l.Keys)
	// A controller that has gone back to the first release writes the keys without the revocations.
	keys.Revocations = keys.Revocations.OrElse(l.Keys.Revocations)
	return List{Revision: u.Revision, Members: members, Records: records, Keys: keys}
}
