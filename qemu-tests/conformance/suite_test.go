//go:build qemu

package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const kubernetes = "k8s.io/kubernetes"

func program(name string) string { return rig.Out("conformance/bin/" + name) }

// upstreamFile returns the path of a file or a directory of the Kubernetes module.
func upstreamFile(t *testing.T, name string) string {
	module, err := builder.Go(t.Context(), nil, "list", "-m", "-f", "{{.Dir}}", kubernetes)
	check(t, err)
	return filepath.Join(module, name)
}

// compile builds the suite, kubectl and the programs of the test images.
func compile(t *testing.T) {
	ctx := t.Context()
	ours, err := builder.ModuleVersion(ctx, kubernetes)
	check(t, err)
	theirs, err := builder.Go(ctx, nil, "list", "-C", "upstream", "-m", "-f", "{{.Version}}", kubernetes)
	check(t, err)
	if ours != theirs {
		t.Fatalf("the image has Kubernetes %s, and upstream/go.mod has %s", ours, theirs)
	}
	flags, err := builder.LinkerFlags(ctx)
	check(t, err)
	t.Log("compiling upstream's suite, which takes minutes the first time")
	suite := kubernetes + "/test/e2e"
	_, err = builder.Go(ctx, nil, "test", "-C", "upstream", flags, "-vet=off", "-c", "-o", program("e2e.test"), suite)
	check(t, err)
	_, err = builder.Go(ctx, nil, "build", "-C", "upstream", flags, "-o", program(""), "tool")
	check(t, err)
}

// listSpecs returns all of them, by name.
func listSpecs(t *testing.T) (specs []Spec) {
	outcomes, err := runSuite(t.Context(), filepath.Join(t.TempDir(), "list"), "--ginkgo.dry-run")
	check(t, err)
	for _, o := range outcomes {
		specs = append(specs, o.Spec)
	}
	slices.SortFunc(specs, func(a, b Spec) int { return strings.Compare(a.Name, b.Name) })
	specs = slices.Compact(specs) // results are kept by name, so a name that two specs share must upset the count

	official, err := os.ReadFile(upstreamFile(t, "test/conformance/testdata/conformance.yaml"))
	check(t, err)
	if want := strings.Count(string(official), "\n  codename: "); len(specs) != want {
		t.Fatalf("the suite names %d conformance specs, and upstream's conformance.yaml has %d", len(specs), want)
	}
	specs, err = annotate(specs, notes)
	check(t, err)
	return specs
}

// runSuite runs the suite once, with its output in base.log. When the context ends, it cleans up and reports
// on what it had finished.
func runSuite(ctx context.Context, base string, args ...string) ([]Outcome, error) {
	log, err := os.Create(base + ".log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	defer os.RemoveAll(base + ".json")
	cmd := exec.CommandContext(ctx, program("e2e.test"), append(args,
		"--ginkgo.label-filter=Conformance",
		"--ginkgo.no-color",
		"--ginkgo.silence-skips",
		"--ginkgo.timeout=3h",
		"--ginkgo.json-report="+base+".json",
	)...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(os.Environ(), "KUBERC=off", "KUBECACHEDIR="+rig.Out("conformance/kubectl"))
	// In the terminal's group it would get a second interrupt, which would cost its report.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 2 * time.Minute
	exit := cmd.Run()
	report, err := os.ReadFile(base + ".json")
	if err != nil {
		return nil, fmt.Errorf("the suite left no report; see %s: %w", log.Name(), errors.Join(exit, err))
	}
	return ReadReport(report)
}
