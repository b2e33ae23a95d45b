package logs

import (
	"maps"
	"slices"
	"strings"
)

// minSecret is the length below which hiding a text would garble more than it protects.
const minSecret = 8

// Hide keeps each line of a secret out of every log from now on.
func (s *Store) Hide(secret string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for line := range strings.Lines(secret) {
		if line = strings.TrimSpace(line); len(line) >= minSecret && !s.secrets[line] {
			if s.secrets == nil {
				s.secrets = map[string]bool{}
			}
			s.secrets[line], s.hider = true, nil
		}
	}
}

// Scrub takes the secrets out of a text.
func (s *Store) Scrub(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.secrets) == 0 {
		return text
	} else if s.hider == nil {
		var pairs []string
		for _, line := range slices.Backward(slices.Sorted(maps.Keys(s.secrets))) { // so one comes before its own beginning
			pairs = append(pairs, line, "(hidden)")
		}
		s.hider = strings.NewReplacer(pairs...)
	}
	return s.hider.Replace(text)
}
