package logs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"

	"github.com/keelson-os/keelson/base/graph"
)

// Kernel is the service "kernel", whose log is the kernel's.
func Kernel(store *Store) graph.Service {
	next := 0 // the sequence number to go on from after a restart
	return graph.Service{Name: "kernel", Last: true, Run: func(ctx context.Context) error {
		kmsg, err := os.OpenFile("/dev/kmsg", os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer kmsg.Close()
		defer context.AfterFunc(ctx, func() { kmsg.Close() })()
		graph.Ready(ctx)
		for buf := make([]byte, maxLine); ; {
			n, err := kmsg.Read(buf)
			switch {
			case ctx.Err() != nil:
				return nil
			case errors.Is(err, syscall.EPIPE): // records were overwritten before we read them
				continue
			case err != nil:
				return err
			}
			if sequence, level, text := parseRecord(string(buf[:n])); sequence >= next {
				next = sequence + 1
				store.Append("kernel", level, text)
			}
		}
	}}
}

// parseRecord reads "priority,sequence,microseconds,flags;text\n KEY=value...".
func parseRecord(record string) (sequence int, level slog.Level, text string) {
	var priority, micros int
	header, text, _ := strings.Cut(record, ";")
	text, _, _ = strings.Cut(text, "\n")
	if _, err := fmt.Sscanf(header, "%d,%d,%d", &priority, &sequence, &micros); err != nil {
		return -1, slog.LevelInfo, record
	}
	levels := [8]slog.Level{
		slog.LevelError,
		slog.LevelError,
		slog.LevelError,
		slog.LevelError,
		slog.LevelWarn,
		slog.LevelInfo,
		slog.LevelInfo,
		slog.LevelDebug,
	}
	return sequence, levels[priority&7], fmt.Sprintf("[%d.%06d] %s", micros/1e6, micros%1e6, text)
}
