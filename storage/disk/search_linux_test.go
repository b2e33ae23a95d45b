package disk

import (
	"errors"
	"strings"
	"testing"
	"time"
)

func TestASearchTakesOnlyADiskThatStaysTheOnlySystem(t *testing.T) {
	var s Search
	start, card := time.Now(), []string{"/dev/mmcblk0"}
	for _, look := range []struct {
		after   time.Duration
		systems []string
	}{{0, nil}, {time.Minute, nil}, {2 * time.Minute, card}, {2*time.Minute + time.Second, card}} {
		if d, err := s.decide(look.systems, start.Add(look.after)); !errors.Is(err, ErrNotFound) {
			t.Errorf("after %s: %v, %v", look.after, d, err)
		}
	}
	later := start.Add(2*time.Minute + searchFor)
	if d, err := s.decide(card, later); err != nil || d.Path != card[0] {
		t.Errorf("the only system: %v, %v", d, err)
	}
	_, err := s.decide(append(card, "/dev/sda"), later)
	if !errors.Is(err, ErrUnnamed) || !strings.Contains(err.Error(), "/dev/mmcblk0 and /dev/sda") {
		t.Errorf("two systems: %v", err)
	}
}
