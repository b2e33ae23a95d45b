package crashes

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// lines gives texts the form that they have in a dump.
func lines(texts ...string) (log string) {
	for _, text := range texts {
		log += "<4>[  121.000042] " + text + "\n"
	}
	return log
}

func writeRecord(t *testing.T, dir, name string, at time.Time, content string) {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o444); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(path, at, at); err != nil {
		t.Fatal(err)
	}
}

// dump leaves a log as efi_pstore does, with one line in each part. It writes three parts in a second.
func dump(t *testing.T, dir, reason string, count int, at time.Time, texts ...string) {
	t.Helper()
	for i, text := range texts {
		part := len(texts) - i
		written := at.Add(time.Duration(part/3) * time.Second)
		name := fmt.Sprintf("dmesg-efi_pstore-%d", (written.Unix()*100+int64(part))*1000+int64(count))
		writeRecord(t, dir, name, written, fmt.Sprintf("%s#%d Part%d\n%s", reason, count, part, lines(text)))
	}
}

func crashesIn(t *testing.T, dir string) []Crash {
	t.Helper()
	records, err := readRecords(dir)
	if err != nil {
		t.Fatal(err)
	}
	return assemble(records)
}

const sysrq = "Kernel panic - not syncing: sysrq triggered crash"

func TestThePartsOfADumpMakeOneLogInOrder(t *testing.T) {
	dir := t.TempDir()
	texts := append(strings.Fields("a b c d e f g h i j"), sysrq, "Kernel Offset: disabled")
	dump(t, dir, "Panic", 1, noon, texts...)
	writeRecord(t, dir, "mce-erst-7", noon, "not a log")
	got := crashesIn(t, dir)
	if len(got) != 1 || got[0].Log != lines(texts...) || len(got[0].Sources) != len(texts) {
		t.Fatalf("got %#v", got)
	}
}

func TestRecordsAreToldApartAndNamed(t *testing.T) {
	const oops, killed = "Oops: int3: 0000 [#1] PREEMPT SMP NOPTI", "Attempted to kill init! exitcode=0x00000200"
	const panicked = "the kernel panicked at 2026-03-01T12:00:00Z"
	for name, c := range map[string]struct {
		leave func(t *testing.T, dir string)
		want  []string
	}{
		"nothing": {func(*testing.T, string) {}, nil},
		"two boots in quick succession": {func(t *testing.T, dir string) {
			dump(t, dir, "Panic", 1, noon, "a", sysrq)
			dump(t, dir, "Panic", 1, noon.Add(20*time.Second), "b", "Kernel panic - not syncing: again")
		}, []string{panicked + ": sysrq triggered crash", "the kernel panicked at 2026-03-01T12:00:20Z: again"}},
		"an oops that ends in a panic": {func(t *testing.T, dir string) {
			dump(t, dir, "Oops", 1, noon, "a", oops)
			dump(t, dir, "Panic", 2, noon, oops, "Kernel panic - not syncing: Fatal exception")
		}, []string{panicked + ": Fatal exception (" + oops + ")"}},
		"an oops long before a panic": {func(t *testing.T, dir string) {
			dump(t, dir, "Oops", 1, noon.Add(-time.Hour), "a", oops)
			dump(t, dir, "Panic", 2, noon, oops, sysrq)
		}, []string{"the kernel had an oops at 2026-03-01T11:00:00Z: " + oops, panicked + ": sysrq triggered crash"}},
		"a panic of PID 1": {func(t *testing.T, dir string) {
			dump(t, dir, "Panic", 1, noon, "[U] panic: broken", "[U] goroutine 7 [running]:",
				"Kernel panic - not syncing: "+killed)
		}, []string{panicked + ": " + killed + " (panic: broken)"}},
		"a damaged part": {func(t *testing.T, dir string) {
			dump(t, dir, "Panic", 1, noon, "a", sysrq)
			writeRecord(t, dir, "dmesg-efi_pstore-1.enc.z", noon, "\x8d\x00\xff")
		}, []string{panicked + ": sysrq triggered crash"}},
		"only a damaged part": {func(t *testing.T, dir string) {
			writeRecord(t, dir, "dmesg-efi_pstore-1.enc.z", noon, "\x8d\x00\xff")
		}, []string{panicked}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			c.leave(t, dir)
			var got []string
			for _, crash := range crashesIn(t, dir) {
				got = append(got, crash.String())
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
