package logs

import (
	"log/slog"
	"testing"
)

func TestAKernelRecordKeepsItsSeverity(t *testing.T) {
	for priority, want := range map[string]slog.Level{
		"0":  slog.LevelError,
		"3":  slog.LevelError,
		"4":  slog.LevelWarn,
		"5":  slog.LevelInfo,
		"7":  slog.LevelDebug,
		"12": slog.LevelWarn, // from user space
	} {
		sequence, level, text := parseRecord(priority + ",42,1500000,-;hello\n DEVICE=x")
		if sequence != 42 || level != want || text != "[1.500000] hello" {
			t.Errorf("priority %s: got %d, %v, %q", priority, sequence, level, text)
		}
	}
}
