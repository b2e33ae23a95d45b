package backups

import (
	"fmt"
	"sync"
	"time"

	"github.com/keelson-os/keelson/cli/ui"
)

// progressEvery is the least time between two lines of progress, and before the first.
const progressEvery = 3 * time.Second

// A meter shows how long work goes on. Short work prints nothing. It is safe for concurrent use.
type meter struct {
	ui ui.UI

	mu   sync.Mutex
	last time.Time
}

func newMeter(u ui.UI) *meter { return &meter{ui: u, last: time.Now()} }

func (m *meter) show(text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.last) >= progressEvery {
		m.last = time.Now()
		m.ui.Progress(text)
	}
}

// part returns such as "1.5GiB of 2GiB".
func part(done, total int64) string { return ui.Size(done) + "B of " + ui.Size(total) + "B" }

// count returns such as "1 volume" or "2 volumes".
func count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
