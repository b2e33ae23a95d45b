//go:build qemu

package bench

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const runs = 3

// figures are the results of one run, by name.
type figures map[string]float64

var figuresFormat = atomicfile.Format[figures]{Name: "keelson-benchmark", Version: 1}

// hash identifies what was measured.
func hash(t testing.TB, files ...string) string {
	t.Helper()
	sum := sha256.New()
	for _, name := range slices.Sorted(slices.Values(files)) {
		f, err := os.Open(name)
		check(t, err)
		_, err = io.Copy(sum, f)
		check(t, err, f.Close())
	}
	return fmt.Sprintf("%.8x", sum.Sum(nil))
}

// kept returns a run's figures, measuring them unless an earlier benchmark has.
func kept(t testing.TB, hash string, run int, measure func() figures) figures {
	t.Helper()
	path := rig.Out(fmt.Sprintf("bench/%s-%d.json", hash, run))
	f, err := figuresFormat.Load(path)
	if err != nil {
		f = measure()
		check(t, figuresFormat.Save(path, f))
	}
	return f
}

// A row is a figure, with the most that Keelson's may be of the baseline's, or 0 if there is no target.
type row struct {
	name   string
	target float64
}

// summary returns a figure's median, and that with its range as text.
func summary(all []figures, name string) (float64, string) {
	var values []float64
	for _, f := range all {
		values = append(values, f[name])
	}
	slices.Sort(values)
	median := values[len(values)/2]
	return median, fmt.Sprintf("%.1f (%.1f–%.1f)", median, values[0], values[len(values)-1])
}

func printTable(rows []row, keelson, baseline []figures) {
	fmt.Println("\n| Median (range) | Keelson | Baseline | Ratio | Target |\n|---|---|---|---|---|")
	for _, r := range rows {
		ours, oursText := summary(keelson, r.name)
		theirs, theirsText := summary(baseline, r.name)
		target := ""
		if r.target > 0 {
			target = fmt.Sprintf("%.2f", r.target)
		}
		fmt.Printf("| %s | %s | %s | %.2f | %s |\n", r.name, oursText, theirsText, ours/theirs, target)
	}
	fmt.Println()
}
