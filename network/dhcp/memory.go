package dhcp

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/keelson-os/keelson/base/notify"
)

const (
	// patience is how long clients wait for the records of the last boot. A server that has forgotten the machine
	// would give it another address if it asked without them. But a machine whose disk is locked must be reachable.
	patience = 10 * time.Second
	// maxRecords bounds what NICs that have gone leave behind.
	maxRecords = 256
)

// A Record is what is remembered of one link's last lease.
type Record struct {
	Link string `json:"link"`
	// Address is asked for again, even when the lease is over.
	Address netip.Addr `json:"address"`
	// Hostname is sent until the machine knows its name.
	Hostname string `json:"hostname,omitempty"`
	// Began is when the lease began.
	Began time.Time `json:"began"`
	// ACK is the server's message. It is empty once the lease has ended or been refused.
	ACK []byte `json:"ack,omitempty"`

	// sinceBoot says that the lease was granted in this boot, so that Began is on the monotonic clock.
	sinceBoot bool
}

// Facts are what clients need to know of their machine.
type Facts struct {
	// Hostname is "" while the machine has no name.
	Hostname string
	// ClockLost says that the wall clock cannot tell how long the machine was off.
	ClockLost bool
}

// Memory is shared by a machine's clients, and by whatever stores their leases. Clients start before there is a disk,
// and have to work without one.
type Memory struct {
	changes notify.Notifier

	mu       sync.Mutex
	records  map[string]Record
	facts    Facts
	restored bool
	// giveUp ends the wait for Restore. The first client sets it.
	giveUp time.Time
}

// NewMemory returns an empty memory, whose clients wait a while for [Memory.Restore].
func NewMemory() *Memory { return &Memory{records: map[string]Record{}} }

// Changed returns a channel that is closed at the next change.
func (m *Memory) Changed() <-chan struct{} { return m.changes.Changed() }

// Restore adds the records of an earlier boot, for links that have no newer one.
func (m *Memory) Restore(records []Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range records {
		if _, known := m.records[r.Link]; !known {
			m.records[r.Link] = r
		}
	}
	m.restored = true
	m.changes.Notify()
}

// Tell gives the clients the facts. Call it after a step of the clock too, since that may end a lease.
func (m *Memory) Tell(facts Facts) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.facts = facts
	m.changes.Notify()
}

// Records returns what is to be stored, the newest first. Its times are by the wall clock as that is set now.
func (m *Memory) Records() []Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	records := slices.Collect(maps.Values(m.records))
	now := time.Now()
	for i, r := range records {
		records[i].Began = now.Round(0).Add(-now.Sub(r.Began)) // Round drops the monotonic reading
		records[i].sinceBoot = false
	}
	slices.SortFunc(records, func(a, b Record) int {
		return cmp.Or(b.Began.Compare(a.Began), cmp.Compare(a.Link, b.Link))
	})
	return records[:min(len(records), maxRecords)]
}

func (m *Memory) awaitRestore(ctx context.Context) {
	for {
		changed := m.Changed()
		left := m.patienceLeft()
		if left <= 0 {
			return
		}
		select {
		case <-changed:
		case <-time.After(left):
		case <-ctx.Done():
			return
		}
	}
}

func (m *Memory) patienceLeft() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.restored {
		return 0
	}
	if m.giveUp.IsZero() {
		m.giveUp = time.Now().Add(patience)
	}
	return time.Until(m.giveUp)
}

// recall returns the zero record for a link that has none.
func (m *Memory) recall(link string) (Record, Facts) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.records[link], m.facts
}

func (m *Memory) remember(r Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.records[r.Link] = r
	m.changes.Notify()
}

// lease returns the recorded lease, or nil unless it is known to last.
func (r Record) lease(facts Facts) *Lease {
	ack, err := dhcpv4.FromBytes(r.ACK)
	if err != nil {
		return nil
	}
	age := time.Since(r.Began)
	l, err := newLease(ack, time.Now().Add(-max(age, 0)))
	if err != nil || l.Left() <= 0 {
		return nil
	}
	ageIsKnown := r.sinceBoot || age >= 0 && !facts.ClockLost
	if !ageIsKnown && l.endAfter != endless {
		return nil
	}
	return l
}
