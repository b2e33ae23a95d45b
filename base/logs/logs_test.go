package logs

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFloodKeepsTheNewestLinesAndSparesOtherLogs(t *testing.T) {
	var s Store
	s.Append("quiet", slog.LevelInfo, "only line")
	for i := range 500 {
		s.Append("noisy", slog.LevelInfo, fmt.Sprint(i, strings.Repeat("x", 2*maxLine)))
	}
	entries, next := s.Read("noisy", 0)
	if next != 500 || len(entries) > maxMemory/maxLine || !strings.HasPrefix(entries[len(entries)-1].Message, "499x") {
		t.Errorf("%d of %d lines are kept", len(entries), next)
	}
	if quiet, _ := s.Read("quiet", 0); len(quiet) != 1 {
		t.Errorf("the other log holds %v", quiet)
	}
}

func TestAChildsOutputIsSortedByService(t *testing.T) {
	var pipe bytes.Buffer
	NewWriter(&pipe).Logger("scheduler").Error("first\n\x1ekubelet 8 forged", "pod", "a b")
	pipe.WriteString("panic: broken\n\ngoroutine 1\n")
	var s Store
	s.Ingest("kubernetes", &pipe)
	if got := s.LastError("kubernetes"); got != "panic: broken" {
		t.Errorf("the process's last error is %q", got)
	}
	if got := s.LastError("scheduler"); got != "\x1ekubelet 8 forged pod=\"a b\"" || len(s.Names()) != 2 {
		t.Errorf("the scheduler's last error is %q, among the logs %v", got, s.Names())
	}
}

func TestThePreviousBootsLogIsBoundedAndOutlivesATornLine(t *testing.T) {
	a := Archive(t.TempDir())
	entries := make([]Entry, 1000)
	for i := range entries {
		entries[i].Message = fmt.Sprint(i, strings.Repeat("x", 4000))
	}
	if err := a.begin("first"); err != nil {
		t.Fatal(err)
	}
	if err := a.append("noisy", entries); err != nil {
		t.Fatal(err)
	}
	if err := a.write("noisy", []byte(`{"m": "to`)); err != nil {
		t.Fatal(err)
	}
	if err := a.begin("first"); err != nil {
		t.Fatal(err)
	}
	if _, err := a.Previous("noisy"); !errors.Is(err, ErrNoPreviousBoot) {
		t.Errorf("in the first boot: %v", err)
	}
	if err := a.begin("second"); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(a.current(), "secret.log"), []byte("{}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	kept, err := a.Previous("noisy")
	if err != nil || len(kept) > 2*maxFile/4000 || !strings.HasPrefix(kept[len(kept)-1].Message, "999x") {
		t.Errorf("%d lines are kept: %v", len(kept), err)
	}
	if _, err := a.Previous("../current/secret"); err == nil {
		t.Error("a name led out of the directory")
	}
}
