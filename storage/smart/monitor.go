package smart

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/keelson-os/keelson/storage/drives"
)

const (
	// freshFor is how long a disk's answer is used.
	freshFor = 5 * time.Minute
	// idleFreshFor takes its place for a hard disk that has done nothing since, which each question would keep from
	// falling asleep.
	idleFreshFor = 24 * time.Hour
	// patience is how long after a question a caller waits for the answer.
	patience = 2 * time.Second
	// silentAfter is when a disk that has not answered gets a warning.
	silentAfter = 30 * time.Second
)

// A Monitor remembers what the machine's disks have said. It asks them only when it is asked itself, so it costs an
// idle node nothing. A nil Monitor knows of no disks.
type Monitor struct {
	list func() []string
	read func(dir string) Report

	mu    sync.Mutex
	disks map[diskID]*record
}

// A diskID tells a disk from an earlier one of the same name.
type diskID struct{ dir, sequence string }

// A record is the last question to a disk, and the last answer.
type record struct {
	asked time.Time
	// work is the disk's counts of reads and writes at that time.
	work string
	// answered is closed when the question has been answered.
	answered chan struct{}
	pending  bool
	report   Report
}

// NewMonitor returns the monitor of this machine's physical disks.
func NewMonitor() *Monitor { return &Monitor{list: drives.Physical, read: read} }

// Reports returns one for each disk, by name. A disk that hangs delays only the calls of the first two seconds.
func (m *Monitor) Reports() []Report {
	if m == nil {
		return nil
	}
	for _, question := range m.refresh() {
		select {
		case <-question.answered:
		case <-time.After(time.Until(question.asked.Add(patience))):
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []Report
	for _, r := range m.disks {
		report := r.report
		if r.pending && time.Since(r.asked) >= silentAfter {
			report.note(Warning, "it does not answer")
		}
		all = append(all, report)
	}
	slices.SortFunc(all, func(a, b Report) int { return strings.Compare(a.Drive.Name, b.Drive.Name) })
	return all
}

// refresh forgets the disks that are gone, asks those that are due, and returns the questions that are open.
// It reads nothing for which the kernel would ask a disk.
func (m *Monitor) refresh() (open []record) {
	dirs := m.list()
	m.mu.Lock()
	defer m.mu.Unlock()
	present := map[diskID]*record{}
	for _, dir := range dirs {
		id := diskID{dir, drives.Attribute(dir, "diskseq")}
		r := m.disks[id]
		if r == nil {
			r = &record{report: Report{Drive: drives.Drive{Name: filepath.Base(dir)}, Health: Unknown}}
		}
		present[id] = r
		if work := workOf(dir); r.isDue(work, spins(dir)) {
			r.asked, r.work, r.answered, r.pending = time.Now(), work, make(chan struct{}), true
			go m.ask(dir, r)
		}
		if r.pending {
			open = append(open, *r)
		}
	}
	m.disks = present
	return open
}

func (r *record) isDue(work string, spins bool) bool {
	age := time.Since(r.asked)
	if spins && work == r.work {
		return !r.pending && age >= idleFreshFor
	}
	return !r.pending && age >= freshFor
}

func (m *Monitor) ask(dir string, r *record) {
	report := m.read(dir)
	m.mu.Lock()
	defer m.mu.Unlock()
	// A disk does not get better by falling asleep, or by no longer telling.
	if r.report.Problem == "" || report.Health != Asleep && report.Health != Unknown {
		r.report = report
	}
	r.pending = false
	close(r.answered)
}

// workOf returns the counts of the sectors that a disk has read and written.
func workOf(dir string) string {
	counts := strings.Fields(drives.Attribute(dir, "stat"))
	if len(counts) < 7 {
		return ""
	}
	return counts[2] + " " + counts[6]
}
