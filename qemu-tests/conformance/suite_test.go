//go:build qemu

package conformance

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// batchSize is how many specs share one start of the suite, and so the most that a worker loses if it is killed.
const batchSize = 5

func program(name string) string { return rig.Out("conformance/bin/" + name) }

// compile builds the suite, kubectl and the programs of the test images.
func compile(t *testing.T) {
	const kubernetes = "k8s.io/kubernetes"
	ours, err1 := image.ModuleVersion(t.Context(), kubernetes)
	theirs, err2 := image.Go(t.Context(), nil, "list", "-C", "upstream", "-m", "-f", "{{.Version}}", kubernetes)
	flags, err3 := image.LinkerFlags(t.Context())
	if check(t, err1, err2, err3); ours != theirs {
		t.Fatalf("the image has Kubernetes %s, and upstream/go.mod has %s", ours, theirs)
	}
	t.Log("compiling upstream's suite, which takes minutes the first time")
	_, err1 = image.Go(t.Context(), nil, "test", "-C", "upstream", flags, "-vet=off", "-c", "-o", program("e2e.test"), kubernetes+"/test/e2e")
	_, err2 = image.Go(t.Context(), nil, "build", "-C", "upstream", flags, "-o", program(""), "tool")
	check(t, err1, err2)
}

// listSpecs returns them in a fixed order that mixes the SIGs, so that a run which is stopped has a fair sample.
func listSpecs(t *testing.T) (specs []Spec) {
	dir := t.TempDir()
	outcomes, err := runSuite(t.Context(), filepath.Join(dir, "list"), "--ginkgo.dry-run", "--ginkgo.label-filter=Conformance")
	check(t, err)
	for _, o := range outcomes {
		specs = append(specs, o.Spec)
	}
	slices.SortFunc(specs, func(a, b Spec) int {
		x, y := sha256.Sum256([]byte(a.Name)), sha256.Sum256([]byte(b.Name))
		return bytes.Compare(x[:], y[:])
	})
	return specs
}

// runSuite runs the suite once, with its output in base.log. When the context ends, it cleans up and reports on what it had finished.
func runSuite(ctx context.Context, base string, args ...string) ([]Outcome, error) {
	log, err := os.Create(base + ".log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	defer os.RemoveAll(base + ".json")
	cmd := exec.CommandContext(ctx, program("e2e.test"), append(args, "--ginkgo.no-color", "--ginkgo.silence-skips", "--ginkgo.timeout=3h", "--ginkgo.json-report="+base+".json")...)
	cmd.Stdout, cmd.Stderr, cmd.Env = log, log, append(os.Environ(), "KUBERC=off", "KUBECACHEDIR="+rig.Out("conformance/kubectl"))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL} // a second interrupt, from the terminal, would cost its report
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(os.Interrupt) }, 2*time.Minute
	exit := cmd.Run()
	report, err := os.ReadFile(base + ".json")
	if err != nil {
		return nil, fmt.Errorf("the suite left no report; see %s: %w", log.Name(), errors.Join(exit, err))
	}
	return ReadReport(report)
}

// A run is of specs against one cluster.
type run struct {
	kubeconfig, dir string
	results         *Results
}

// heavy specs start dozens of pods, or have the apiserver build its OpenAPI documents anew. Under emulation they starve any beside them.
var heavy = regexp.MustCompile(`Garbage collector|CustomResourcePublishOpenAPI|Aggregator|should mutate a Deployment|proportional scaling|Service endpoints latency|Guestbook`)

// all runs the specs that can share the cluster, so many at a time, and then the others.
func (r run) all(ctx context.Context, specs []Spec, parallel int) error {
	var together, alone []Spec
	for _, s := range specs {
		if s.Serial || heavy.MatchString(s.Name) {
			alone = append(alone, s)
		} else {
			together = append(together, s)
		}
	}
	if err := r.batches(ctx, together, parallel); err != nil {
		return err
	}
	return r.batches(ctx, alone, 1)
}

func (r run) batches(ctx context.Context, specs []Spec, parallel int) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(parallel)
	for batch := range slices.Chunk(specs, min(batchSize, 1+len(specs)/parallel)) {
		workers.Go(func() error { return r.batch(ctx, batch) })
	}
	return workers.Wait()
}

func (r run) batch(ctx context.Context, specs []Spec) error {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // they count as not run
	}
	var names []string
	for _, s := range specs {
		names = append(names, regexp.QuoteMeta(s.Name))
	}
	base := filepath.Join(r.dir, time.Now().UTC().Format("20060102-150405.000000"))
	outcomes, err := runSuite(ctx, base, "--kubeconfig="+r.kubeconfig, "--kubectl-path="+program("kubectl"), "--provider=skeleton", "--dump-logs-on-failure=false",
		"--ginkgo.label-filter=Conformance", "--ginkgo.focus= ("+strings.Join(names, "|")+")$")
	for _, o := range outcomes {
		if o.Passed {
			fmt.Println("passed:", o.Name)
		} else {
			fmt.Printf("FAILED: %s\n    see %s.log\n", o.Name, base)
		}
	}
	recordErr := r.results.Record(outcomes) // what did run counts
	return errors.Join(err, recordErr)
}
