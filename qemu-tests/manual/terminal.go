package manual

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// terminal returns a pseudo-terminal at which text has been typed ahead. The CLI asks its questions only at a terminal.
func terminal(t *testing.T, text string) *os.File {
	t.Helper()
	keyboard := openDevice(t, "/dev/ptmx")
	number := rig.Must[uint32](t)(unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN))
	if err := unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	input := openDevice(t, fmt.Sprint("/dev/pts/", number))
	if _, err := keyboard.WriteString(text); err != nil {
		t.Fatal(err)
	}
	return input
}

func openDevice(t *testing.T, path string) *os.File {
	t.Helper()
	device := rig.Must[*os.File](t)(os.OpenFile(path, os.O_RDWR|unix.O_NOCTTY, 0))
	t.Cleanup(func() { device.Close() })
	return device
}
