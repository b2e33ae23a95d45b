package mirrored

import (
	"encoding/binary"
	"time"
)

// scrubEvery is how often both halves are read from end to end. A sector that has gone bad unnoticed would otherwise be
// found by a rebuild, when there is no second copy to mend it from.
const scrubEvery = 28 * 24 * time.Hour

// untilScrub goes by the clock, so that no restart puts a scrub off. Each mirror has a moment of its own, so that a
// cluster's nodes do not all scrub at once.
func (m *Mirror) untilScrub(now time.Time) time.Duration {
	offset := time.Duration(binary.BigEndian.Uint32(m.id[:])) * time.Second % scrubEvery
	return scrubEvery - (time.Duration(now.UnixNano())+offset)%scrubEvery
}

// scrub does nothing for a mirror that lacks a half.
func (m *Mirror) scrub() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.look().whole) < 2 {
		return nil
	}
	return m.array.Scrub()
}
