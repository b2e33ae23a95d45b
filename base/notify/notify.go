// Package notify tells any number of goroutines that something has changed.
//
// A reader takes the channel first, then reads the state, and then waits on the channel. In that order it misses no
// change, and many changes wake it only once.
package notify

import "sync"

// A Source is something that changes.
type Source interface {
	// Changed returns a channel that is closed at the next change.
	Changed() <-chan struct{}
}

// Func makes a [Source] of a function.
type Func func() <-chan struct{}

// Changed calls f.
func (f Func) Changed() <-chan struct{} { return f() }

// A Notifier is a [Source] whose owner announces the changes. The zero value is ready to use.
type Notifier struct {
	mu      sync.Mutex
	changed chan struct{} // nil while nobody has asked for it
}

// Changed returns a channel that the next call of Notify closes.
func (n *Notifier) Changed() <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changed == nil {
		n.changed = make(chan struct{})
	}
	return n.changed
}

// Notify wakes all who wait. It never blocks, and may be called with other locks held.
func (n *Notifier) Notify() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changed != nil {
		close(n.changed)
		n.changed = nil
	}
}
