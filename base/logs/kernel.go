package logs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"syscall"

	"log/syslog"

	"github.com/keelson-os/keelson/base/graph"
)

// Kernel is the service "kernel", whose log is the kernel's.
func Kernel(store *Store) graph.Service {
	reader := &kernelReader{store: store}
	return graph.Service{Name: "kernel", Description: "Collects the kernel's log", Last: true, Run: reader.run}
}

type kernelReader struct {
	store *Store
	// next is the sequence number to go on from after a restart of the service.
	next int
}

func (k *kernelReader) run(ctx context.Context) error {
	kmsg, err := os.OpenFile("/dev/kmsg", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer kmsg.Close()
	defer context.AfterFunc(ctx, func() { kmsg.Close() })()
	graph.Ready(ctx)
	buf := make([]byte, maxLine)
	for {
		n, err := kmsg.Read(buf)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, syscall.EPIPE): // records were overwritten before we read them
			continue
		case err != nil:
			return err
		}
		if sequence, level, text := parseRecord(string(buf[:n])); sequence >= k.next {
			k.next = sequence + 1
			k.store.Append("kernel", level, text)
		}
	}
}

// parseRecord reads "priority,sequence,microseconds,flags;text\n KEY=value...".
func parseRecord(record string) (sequence int, level slog.Level, text string) {
	var priority, micros int
	header, text, _ := strings.Cut(record, ";")
	text, _, _ = strings.Cut(text, "\n")
	if _, err := fmt.Sscanf(header, "%d,%d,%d", &priority, &sequence, &micros); err != nil {
		return -1, slog.LevelInfo, record
	}
	return sequence, kernelLevel(priority), fmt.Sprintf("[%d.%06d] %s", micros/1e6, micros%1e6, text)
}

func kernelLevel(priority int) slog.Level {
	switch severity := syslog.Priority(priority & 7); { // the other bits are the facility
	case severity <= syslog.LOG_ERR:
		return slog.LevelError
	case severity == syslog.LOG_WARNING:
		return slog.LevelWarn
	case severity == syslog.LOG_DEBUG:
		return slog.LevelDebug
	default:
		return slog.LevelInfo
	}
}
