package logs

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/base/notify"
)

const (
	maxLine   = 8 << 10
	maxMemory = 512 << 10
	// entryOverhead is what an entry costs beyond its text.
	entryOverhead = 48
)

// An Entry is one line of a log.
type Entry struct {
	Time    time.Time  `json:"t"`
	Level   slog.Level `json:"l"`
	Message string     `json:"m"`
}

// A Store holds this boot's logs. The zero value is ready to use.
type Store struct {
	mu      sync.Mutex
	logs    map[string]*ring
	changes notify.Notifier
	secrets map[string]bool
	hider   *strings.Replacer
}

type ring struct {
	entries []Entry
	dropped int // how many came before entries[0]
	size    int
}

// Append adds each line of message to the named log.
func (s *Store) Append(name string, level slog.Level, message string) {
	now := time.Now()
	message = s.Scrub(message)
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.ring(name)
	for line := range strings.SplitSeq(strings.TrimRight(message, "\n"), "\n") {
		if len(line) > maxLine {
			line = line[:maxLine] + "…"
		}
		line = strings.ToValidUTF8(line, "\ufffd")
		r.entries = append(r.entries, Entry{now, level, line})
		r.size += len(line) + entryOverhead
	}
	limit := maxMemory
	if name == Audit {
		limit = maxAuditMemory
	}
	for r.size > limit {
		r.size -= len(r.entries[0].Message) + entryOverhead
		r.entries[0] = Entry{}
		r.entries, r.dropped = r.entries[1:], r.dropped+1
	}
	s.changes.Notify()
}

func (s *Store) ring(name string) *ring {
	if s.logs == nil {
		s.logs = map[string]*ring{}
	}
	if s.logs[name] == nil {
		s.logs[name] = &ring{}
	}
	return s.logs[name]
}

// Read returns the entries that are kept from position from on, and the
// position after them.
func (s *Store) Read(name string, from int) (entries []Entry, next int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.logs[name]
	if r == nil {
		return nil, from
	}
	return slices.Clone(r.entries[max(from-r.dropped, 0):]), r.dropped + len(r.entries)
}

// Changed returns a channel that the next Append closes. Get it before reading.
func (s *Store) Changed() <-chan struct{} { return s.changes.Changed() }

// Names lists the logs that have entries.
func (s *Store) Names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.logs))
}

// LastError returns the named log's newest error, or else its newest line.
func (s *Store) LastError(name string) string {
	entries, _ := s.Read(name, 0)
	for _, e := range slices.Backward(entries) {
		if e.Level >= slog.LevelError {
			return e.Message
		}
	}
	if len(entries) == 0 {
		return "it printed nothing"
	}
	return entries[len(entries)-1].Message
}

// Logger returns a logger that appends to the named log.
func (s *Store) Logger(name string) *slog.Logger {
	return slog.New(handler{emit: func(level slog.Level, text string) { s.Append(name, level, text) }})
}
