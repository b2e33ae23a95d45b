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
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// The Makefile sets these from its own variables.
const (
	focusVariable      = "CONFORMANCE_FOCUS"
	parallelVariable   = "CONFORMANCE_PARALLEL"
	kubeconfigVariable = "CONFORMANCE_KUBECONFIG"
	serveVariable      = "CONFORMANCE_SERVE"
)

func TestConformance(t *testing.T) {
	focus, err := regexp.Compile(os.Getenv(focusVariable))
	if err != nil {
		t.Fatalf("FOCUS: %v", err)
	}
	parallel, err := strconv.Atoi(cmp.Or(os.Getenv(parallelVariable), "4"))
	if err != nil || parallel < 1 || parallel > 64 {
		t.Fatalf("PARALLEL is %q, and must be from 1 to 64", os.Getenv(parallelVariable))
	}
	r := run{kubeconfig: os.Getenv(kubeconfigVariable)}
	// The results belong to an image, or to the cluster of a kubeconfig.
	subject, err := os.ReadFile(cmp.Or(r.kubeconfig, rig.Out(image.UpdateFile)))
	check(t, err)
	r.dir = rig.Out(fmt.Sprintf("conformance/%.8x", sha256.Sum256(subject)))
	r.results, err = Open(filepath.Join(r.dir, "results.json"))
	check(t, err, os.MkdirAll(r.dir, 0o755))

	compile(t)
	specs := listSpecs(t)
	chosen := slices.DeleteFunc(slices.Clone(specs), func(s Spec) bool { return !focus.MatchString(s.Name) })
	if len(chosen) == 0 {
		t.Fatalf("none of the %d specs matches %s", len(specs), focus)
	}
	t.Cleanup(func() { // last, when the cluster is gone
		fmt.Printf("\n%s\nThe results and the logs are in %s.\n", r.results.Table(specs), r.dir)
		if notRun, failed := r.results.Left(chosen); len(notRun)+len(failed) > 0 {
			t.Errorf("of the %d specs that were asked for, %d failed and %d were not run", len(chosen), len(failed), len(notRun))
		}
	})
	notRun, failed := r.results.Left(chosen)
	if len(notRun)+len(failed) == 0 {
		return
	}

	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	t.Cleanup(stop) // after the local cluster has been deleted
	if r.kubeconfig == "" {
		r.kubeconfig = startLocal(ctx, t)
	} else if address := os.Getenv(serveVariable); address != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		check(t, err)
		images := buildImages(t)
		rig.Handle(t, listener, rig.RegistryOf(t, images.byPath))
		t.Logf("the cluster's nodes need http://%s as the mirror of %s", address, images.host)
	}
	check(t, r.all(ctx, notRun, parallel))
	// One at a time, so that load is not the cause.
	check(t, r.all(ctx, failed, 1))
}

// startLocal returns the kubeconfig of a new controller and worker, which pull the test images from this process.
func startLocal(ctx context.Context, t *testing.T) string {
	images, c := buildImages(t), rig.New(t, localcluster.QEMU)
	c.Patience = 20 * time.Minute
	c.Mirror(t, images.host)
	t.Log("starting a cluster of two nodes")
	if out, err := c.Command(ctx, c.Up("--workers", "1", "--memory", "4096")...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	rig.Handle(t, rig.Listen(t, c.Home, 5000), rig.RegistryOf(t, images.byPath))
	// Under emulation, the first pull of the largest layers would use up much of a spec's time.
	for _, node := range []string{rig.Node, "worker-1"} {
		c.Await(t, "created", "kubectl", "run", node, "--image="+images.largest, "--restart=Never", `--overrides={"spec": {"nodeName": "`+node+`"}}`, "--command", "true")
	}
	c.Run(t, "kubectl", "wait", "pods", "--all", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=15m")
	c.Run(t, "kubectl", "delete", "pods", "--all")
	// The apiserver needs most of an emulated CPU. Specs that want both nodes still get them.
	c.Run(t, "kubectl", "taint", "node", rig.Node, "keelson.test/busy:PreferNoSchedule")

	// The suite overrides the server, which has client-go ignore tls-server-name. Of the host's addresses, the certificate names only this.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	server := c.Machine(t).Kubernetes.String()
	go rig.Forward(t.Context(), listener, func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "tcp", server) })
	return rig.File(t, "kubeconfig", strings.Replace(c.Run(t, "kubeconfig", "--ttl=2d"), server, listener.Addr().String(), 1))
}
