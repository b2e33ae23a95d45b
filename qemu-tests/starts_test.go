//go:build qemu

package qemutests

import (
	"fmt"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// Four emulated machines on a small host keep each other waiting, which no other scenario does from power-on.
// The rig fails a test whose consoles show a panic, and keeps them.
func TestTwentyStartsOfFourMachines(t *testing.T) {
	for i := 1; i <= 20; i++ {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			c := rig.New(t, localcluster.QEMU)
			c.Patience = time.Hour
			c.Run(t, c.Up("--controllers", "3", "--workers", "1", "--timeout", "45m")...)
		})
	}
}
