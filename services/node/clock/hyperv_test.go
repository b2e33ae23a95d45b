package clock

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestTheHostsClockIsPickedByItsName(t *testing.T) {
	root := t.TempDir()
	write := func(name, content string) {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write("sys/class/ptp/ptp0/clock_name", "mlx5_ptp\n")
	if path, err := findHyperV(root); err == nil {
		t.Errorf("a NIC's clock, %s, was taken for it", path)
	}
	write("sys/class/ptp/ptp1/clock_name", "hyperv\n")
	write("dev/ptp1", "")
	// The kernel knows that a plain file is no clock.
	if _, err := measureHyperV(root); !errors.Is(err, unix.EINVAL) || !strings.Contains(err.Error(), "dev/ptp1") {
		t.Errorf("got %v", err)
	}
}

func TestAnotherClocksOffsetIsHowFarItIsAhead(t *testing.T) {
	if offset, err := offsetOf(unix.CLOCK_REALTIME); err != nil || offset.Abs() > time.Second {
		t.Errorf("the system's own is ahead by %s: %v", offset, err)
	}
	const decades = 30 * 365 * 24 * time.Hour
	if offset, err := offsetOf(unix.CLOCK_MONOTONIC); err != nil || offset > -decades {
		t.Errorf("one that began at boot is ahead by %s: %v", offset, err)
	}
}
