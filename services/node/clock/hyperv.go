package clock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// measureHyperV returns how far the clock of the machine's host is ahead of this one. It needs no network, so it works
// where a machine has no way to the Internet.
func measureHyperV(root string) (time.Duration, error) {
	path, err := findHyperV(root)
	if err != nil {
		return 0, err
	}
	device, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer device.Close()
	offset, err := offsetOf(unix.FdToClockID(int(device.Fd())))
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", path, err)
	}
	return offset, nil
}

// findHyperV goes by the clock's name. NICs have such clocks too, and the numbers change from one boot to the next.
func findHyperV(root string) (string, error) {
	clocks, _ := filepath.Glob(filepath.Join(root, "sys/class/ptp/*")) // the pattern is valid
	for _, dir := range clocks {
		name, _ := os.ReadFile(filepath.Join(dir, "clock_name")) // its device may have gone
		if strings.TrimSpace(string(name)) == "hyperv" {
			return filepath.Join(root, "dev", filepath.Base(dir)), nil
		}
	}
	return "", errors.New("the machine has no such clock")
}

// offsetOf returns how far another of the kernel's clocks is ahead of the system's. It takes the quickest of a few
// readings, since a busy machine can pause in the middle of one.
func offsetOf(id int32) (time.Duration, error) {
	var offset, quickest time.Duration
	for i := range 3 {
		var reading unix.Timespec
		before := time.Now()
		if err := unix.ClockGettime(id, &reading); err != nil {
			return 0, err
		}
		if took := time.Since(before); i == 0 || took < quickest {
			offset, quickest = time.Unix(reading.Unix()).Sub(before.Add(took/2)), took
		}
	}
	return offset, nil
}
