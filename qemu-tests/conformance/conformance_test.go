//go:build qemu

package conformance

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// The Makefile sets these from its own variables.
const (
	focusVariable      = "CONFORMANCE_FOCUS"
	parallelVariable   = "CONFORMANCE_PARALLEL"
	kubeconfigVariable = "CONFORMANCE_KUBECONFIG"
	serveVariable      = "CONFORMANCE_SERVE"
)

const (
	defaultWidth = "6"
	// maxPods bounds the load on the host, since no cgroup does in namespaces.
	maxPods = "40"
)

func TestConformance(t *testing.T) {
	focus, err := regexp.Compile(os.Getenv(focusVariable))
	if err != nil {
		t.Fatalf("FOCUS: %v", err)
	}
	width, err := strconv.Atoi(cmp.Or(os.Getenv(parallelVariable), defaultWidth))
	if err != nil || width < 1 || width > 64 {
		t.Fatalf("PARALLEL is %q, and must be from 1 to 64", os.Getenv(parallelVariable))
	}
	r := run{dir: resultsDir(t)}
	check(t, os.MkdirAll(r.dir, 0o755))
	r.results, err = Open(filepath.Join(r.dir, "results.json"))
	check(t, err)

	compile(t)
	specs := listSpecs(t)
	chosen, _ := split(specs, func(s Spec) bool { return focus.MatchString(s.Name) })
	if len(chosen) == 0 {
		t.Fatalf("none of the %d specs matches %s", len(specs), focus)
	}
	t.Cleanup(func() { // last, when the clusters are gone
		fmt.Printf("\n%s\nThe results and the logs are in %s.\n", r.results.Table(specs), r.dir)
		if notRun, failed := r.results.Left(chosen); len(notRun)+len(failed) > 0 {
			t.Errorf("of the %d specs that were asked for, %d failed and %d were not run",
				len(chosen), len(failed), len(notRun))
		}
	})
	if r.passed(chosen) {
		return
	}
	if kubeconfig := os.Getenv(kubeconfigVariable); kubeconfig != "" {
		r.elsewhere(t, kubeconfig, chosen, width)
	} else {
		r.locally(t, chosen, width)
	}
}

// resultsDir is named after what the results belong to: the cluster of a kubeconfig, or else the image
// and the CLI, which holds the drivers.
func resultsDir(t *testing.T) string {
	files := []string{rig.Out(builder.UpdateFile), rig.Out(builder.CLIFile)}
	if kubeconfig := os.Getenv(kubeconfigVariable); kubeconfig != "" {
		files = []string{kubeconfig}
	}
	hash := sha256.New()
	for _, name := range files {
		content, err := os.ReadFile(name)
		check(t, err)
		hash.Write(content)
	}
	return rig.Out(fmt.Sprintf("conformance/%.8x", hash.Sum(nil)))
}

// interruptible returns a context that Ctrl-C ends. The test then goes on to clean up.
func interruptible(t *testing.T) context.Context {
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	t.Cleanup(stop)
	return ctx
}

// elsewhere runs the specs against a cluster that somebody else has made.
func (r run) elsewhere(t *testing.T, kubeconfig string, specs []Spec, width int) {
	if address := os.Getenv(serveVariable); address != "" {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", address)
		check(t, err)
		served := buildImages(t)
		rig.Handle(t, listener, served.registry)
		t.Logf("the cluster's nodes need http://%s as the mirror of %s", address, served.host)
	}
	check(t, r.resume(interruptible(t), specs, width, target{kubeconfig: kubeconfig}, nil))
}

// locally runs the specs against new local clusters. Those in namespaces are deleted before the emulated
// one starts, since each kind can keep the host busy by itself.
func (r run) locally(t *testing.T, specs []Spec, width int) {
	served := buildImages(t)
	ctx := interruptible(t)
	emulated, native := split(specs, func(s Spec) bool { return s.Kernel != "" })
	if !r.passed(native) {
		t.Run("namespaces", func(t *testing.T) {
			main := r.start(ctx, t, served, localcluster.Namespaces, 1)
			var spare *target
			notRun, _ := r.results.Left(native)
			serial, together := split(notRun, func(s Spec) bool { return s.Serial })
			if width > 1 && len(serial) > 0 && len(together) > 0 {
				spare = new(r.start(ctx, t, served, localcluster.Namespaces, 1))
			}
			check(t, r.resume(ctx, native, width, main, spare))
		})
	}
	if !r.passed(emulated) && ctx.Err() == nil {
		t.Run("qemu", func(t *testing.T) {
			check(t, r.resume(ctx, emulated, 1, r.start(ctx, t, served, localcluster.QEMU, 0), nil))
		})
	}
}

// start makes a cluster of a controller and so many workers, which pull the test images from this process.
func (r run) start(
	ctx context.Context, t *testing.T, served images, driver localcluster.DriverName, workers int,
) target {
	t.Logf("starting a cluster with the driver %s", driver)
	c := rig.New(t, driver, "kubelet: {maxPods: "+maxPods+"}")
	c.Mirror(t, served.host)
	if out, err := c.Command(ctx, c.Up("--workers", strconv.Itoa(workers))...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if resultsDir(t) != r.dir {
		t.Fatal("the image or the CLI has been built anew since this run began")
	}
	rig.Handle(t, rig.Listen(t, c.Home, 5000), served.registry)
	r.keepLogs(t, c)

	// The suite overrides the server, which has client-go ignore tls-server-name.
	// Of the host's addresses, the certificate names only this one.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	server := c.Machine(t).Kubernetes.String()
	go rig.Forward(t.Context(), listener, func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server)
	})
	kubeconfig := strings.Replace(c.Run(t, "kubeconfig", "--ttl=2d"), server, listener.Addr().String(), 1)
	return target{kubeconfig: rig.File(t, "kubeconfig", kubeconfig), driver: driver}
}

// keepLogs puts the cluster's support archive beside the suite's logs, before the cluster is deleted.
func (r run) keepLogs(t *testing.T, c rig.Cluster) {
	t.Cleanup(func() {
		file := r.newName() + "-support.tar.gz"
		if _, err := c.Try(context.WithoutCancel(t.Context()), "support", "--file", file); err != nil {
			t.Logf("the nodes' logs were not kept: %v", err)
		}
	})
}
