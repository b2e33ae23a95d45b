//go:build qemu

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// BenchmarkUp measures how long "keelson up --driver namespaces" takes. Each run has a new home, and so includes
// the unpacking of the image's root.
func BenchmarkUp(b *testing.B) {
	table := "\n| `keelson up --driver namespaces` | Seconds: median (range) | Target |\n|---|---|---|\n"
	for _, size := range []struct {
		name, flags   string
		nodes, target int
	}{
		{"One node", "", 1, 15},
		{"Three controllers and two workers", "--controllers 3 --workers 2", 5, 60},
	} {
		var results []figures
		for range runs {
			c := rig.New(b, localcluster.Namespaces)
			began := time.Now()
			c.Run(b, append([]string{"up", "--driver", "namespaces"}, strings.Fields(size.flags)...)...)
			results = append(results, figures{size.name: time.Since(began).Seconds()})
			c.AwaitAllReady(b, size.nodes)
			c.Run(b, "down", "--delete", "--yes") // so that the next has the host to itself
		}
		_, seconds := summary(results, size.name)
		table += fmt.Sprintf("| %s | %s | %d |\n", size.name, seconds, size.target)
	}
	fmt.Println(table)
}
