package logs

import (
	"maps"
	"slices"
	"strings"
)

// minSecret is the length below which hiding a text would garble more than it protects.
const minSecret = 8

const hidden = "(hidden)"

// Hide keeps each line of a secret out of every log from now on, and takes it out of what they hold.
// The record of an earlier boot's crash is logged before the secrets are known.
func (s *Store) Hide(secret string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for line := range strings.Lines(secret) {
		line = strings.TrimSpace(line)
		if len(line) < minSecret || s.secrets[line] {
			continue
		}
		if s.secrets == nil {
			s.secrets = map[string]bool{}
		}
		s.secrets[line] = true
		s.hider = nil
		for _, r := range s.logs {
			r.hide(line)
		}
	}
}

func (r *ring) hide(secret string) {
	for i, e := range r.entries {
		r.entries[i].Message = strings.ReplaceAll(e.Message, secret, hidden)
		r.size += len(r.entries[i].Message) - len(e.Message)
	}
}

// Scrub takes the secrets out of a text.
func (s *Store) Scrub(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.secrets) == 0 {
		return text
	}
	if s.hider == nil {
		// In reverse order, a secret comes before another that is only its beginning.
		var pairs []string
		for _, line := range slices.Backward(slices.Sorted(maps.Keys(s.secrets))) {
			pairs = append(pairs, line, hidden)
		}
		s.hider = strings.NewReplacer(pairs...)
	}
	return s.hider.Replace(text)
}

// withoutRefusedValues cuts short the line in which the apiserver logs an object that has a value of the wrong type.
// The line quotes that value even for a Secret, where it may be a password of digits that lacks its quotes.
func withoutRefusedValues(line string) string {
	const start, quote = "failed to create typed ", ", got "
	if _, rest, found := strings.Cut(line, start); found {
		if at := strings.Index(rest, quote); at >= 0 {
			return line[:len(line)-len(rest)+at] + quote + hidden
		}
	}
	return line
}
