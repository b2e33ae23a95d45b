package crashes

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A record is one file of pstore. The kernel dumps its log into several, from the newest lines back, and each
// begins with a line such as "Panic#2 Part1". It compresses them, and pstore shows them unpacked.
type record struct {
	name string
	time time.Time
	// reason is "Panic" or "Oops". dump counts the dumps of one boot, and part the records of one dump, both from 1.
	reason     string
	dump, part int
	text       string
}

// maxRecordGap is the most time that passes between the records of one crash. Firmware can be slow to write.
const maxRecordGap = time.Minute

// readRecords returns what it could read, in the order in which it was written.
func readRecords(dir string) ([]record, error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var records []record
	var errs []error
	for _, file := range files {
		if !strings.HasPrefix(file.Name(), "dmesg-") {
			continue
		}
		r, err := readRecord(dir, file)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b record) int {
		return cmp.Or(a.time.Compare(b.time), cmp.Compare(a.dump, b.dump), cmp.Compare(a.part, b.part))
	})
	return records, errors.Join(errs...)
}

func readRecord(dir string, file fs.DirEntry) (record, error) {
	info, err := file.Info()
	if err != nil {
		return record{}, err
	}
	data, err := os.ReadFile(filepath.Join(dir, file.Name()))
	if err != nil {
		return record{}, err
	}
	r := record{name: file.Name(), time: info.ModTime()}
	header, text, _ := strings.Cut(string(data), "\n")
	fields, _ := fmt.Sscanf(strings.Replace(header, "#", " ", 1), "%s %d Part%d", &r.reason, &r.dump, &r.part)
	if fields != 3 {
		// The kernel shows a record that it cannot unpack as it is, under a name that ends in ".enc.z".
		return record{name: r.name, time: r.time, text: "(the record " + r.name + " is damaged)\n"}, nil
	}
	r.text = strings.ToValidUTF8(strings.TrimSuffix(text, "\n"), "\ufffd") + "\n"
	return r, nil
}

// continues reports whether r belongs to the same crash as the record before it.
func (r record) continues(before record) bool {
	switch {
	case r.time.Sub(before.time) > maxRecordGap:
		return false
	case r.reason == "" || before.reason == "":
		return true
	case r.dump == before.dump:
		return r.reason == before.reason && r.part > before.part
	default: // The kubelet sets the kernel to panic after an oops, and each of the two makes a dump.
		return before.reason == "Oops" && r.reason == "Panic" && r.dump == before.dump+1
	}
}

// assemble makes crashes of records that are in order.
func assemble(records []record) (crashes []Crash) {
	for len(records) > 0 {
		end := 1
		for end < len(records) && records[end].continues(records[end-1]) {
			end++
		}
		crashes = append(crashes, newCrash(records[:end]))
		records = records[end:]
	}
	return crashes
}

func newCrash(records []record) Crash {
	c := Crash{Kind: Panic, Time: records[0].time.UTC()}
	has := func(reason string) bool {
		return slices.ContainsFunc(records, func(r record) bool { return r.reason == reason })
	}
	if has("Oops") && !has("Panic") {
		c.Kind = Oops
	}
	oldestLinesFirst := func(a, b record) int { return cmp.Or(a.dump-b.dump, b.part-a.part) }
	for _, r := range slices.SortedStableFunc(slices.Values(records), oldestLinesFirst) {
		c.Sources = append(c.Sources, r.name)
		c.Log += r.text
	}
	c.Message = message(c.Kind, c.Log)
	return c
}

// A line of a dump reads "<LEVEL>[SECONDS] TEXT". Those that came through [TraceDevice] have "[U] " before their text.
var (
	panicLine = regexp.MustCompile(`(?m)^<\d+>\[[ \d.]+\] Kernel panic - not syncing: (.*)$`)
	oopsLine  = regexp.MustCompile(`(?m)^<\d+>\[[ \d.]+\] (Oops: .*)$`)
	goLine    = regexp.MustCompile(`(?m)^<\d+>\[[ \d.]+\] \[U\] ((?:panic|SIG[A-Z]+): .*)$`)
)

// message picks the cause out of a kernel's log. Where a panic only followed from something else, it adds that.
func message(kind Kind, log string) string {
	if kind == Oops {
		return lastMatch(oopsLine, log)
	}
	text := lastMatch(panicLine, log)
	var origin string
	switch {
	case strings.HasPrefix(text, "Attempted to kill init"):
		origin = lastMatch(goLine, log)
	case strings.HasPrefix(text, "Fatal exception"):
		origin = lastMatch(oopsLine, log)
	}
	if origin != "" {
		text += " (" + origin + ")"
	}
	return text
}

// lastMatch returns what the pattern captures in the last line that it matches, shortened, or "".
func lastMatch(line *regexp.Regexp, log string) string {
	found := line.FindAllStringSubmatch(log, -1)
	if len(found) == 0 {
		return ""
	}
	return fmt.Sprintf("%.200s", strings.TrimSpace(found[len(found)-1][1]))
}
