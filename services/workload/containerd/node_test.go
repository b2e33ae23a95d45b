package containerd

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/sirupsen/logrus"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/opencontainers/go-digest"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/podnet"
)

const patience = time.Minute

// TestMain is containerd when it is started under that process's name.
func TestMain(m *testing.M) {
	if os.Args[0] != ProcessName {
		os.Exit(m.Run())
	}
	if err := serveFrom(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// serveFrom runs a node's containerd, with its paths moved into dir, until standard input ends.
func serveFrom(dir string) error {
	logrus.SetLevel(logrus.WarnLevel)
	// This is in a mount namespace of its own. Some plugins have fixed paths under /run.
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
		return err
	}
	moved := strings.NewReplacer(
		layout.ContainerdRoot, dir+"/root", layout.ContainerdState, dir+"/run", layout.RegistryHosts, dir+"/registries",
		"oom_score = -999", "",
	).Replace(Configuration(podnet.Ready(dir + "/cni")))
	if _, err := start(context.Background(), moved); err != nil {
		return err
	}
	fmt.Println("ready")
	_, err := io.Copy(io.Discard, os.Stdin)
	return err
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A testNode is the real containerd in a temporary directory.
type testNode struct {
	Store
	t      *testing.T
	dir    string
	client *containerd.Client
	cri    cri.ImageServiceClient
	stop   func()
}

func newNode(t *testing.T) *testNode {
	t.Parallel()
	dir, err := os.MkdirTemp("", "images") //nolint:usetesting // a test's own is too long for a socket's path
	check(t, err)
	n := &testNode{t: t, dir: dir, Store: Store{
		Socket:       Socket(dir + "/run/containerd.sock"),
		Record:       dir + "/images.json",
		PauseArchive: dir + "/pause.tar",
		Root:         dir + "/root",
	}}
	t.Cleanup(func() { os.RemoveAll(dir) })
	check(t, os.WriteFile(n.PauseArchive, newImage("pause").docker(layout.PauseImage).pack(), 0o644))
	n.start()
	t.Cleanup(func() { n.stop() })
	return n
}

func (n *testNode) start() {
	t := n.t
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), "/proc/self/exe")
	cmd.Args, cmd.Stderr = []string{ProcessName, n.dir}, t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	input, err := cmd.StdinPipe()
	check(t, err)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	_, err = fmt.Fscanln(output, new(string))
	check(t, err)
	n.client, err = n.Socket.dial()
	check(t, err)
	conn, err := n.Socket.CRI()
	check(t, err)
	n.cri = cri.NewImageServiceClient(conn)
	n.stop = func() {
		conn.Close()
		n.client.Close()
		input.Close()
		_ = cmd.Wait() // however it ended, it has ended
	}
	check(t, n.afterStart(t.Context()))
}

func (n *testNode) restart() {
	n.stop()
	n.start()
}

func (n *testNode) try(archive []byte) error {
	_, err := n.Import(n.t.Context(), strings.NewReader(string(archive)))
	return err
}

func (n *testNode) load(f files) {
	n.t.Helper()
	check(n.t, n.try(f.pack()))
}

// lookUp asks as the kubelet does. It returns nil for an image that the node does not have.
func (n *testNode) lookUp(name string) *cri.Image {
	n.t.Helper()
	reply, err := n.cri.ImageStatus(n.t.Context(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: name}})
	check(n.t, err)
	return reply.GetImage()
}

// awaitImage waits until a pod that names an image would get that one, and the kubelet would keep it or not.
func (n *testNode) awaitImage(name string, want testImage, pinned bool) {
	n.t.Helper()
	graphtest.Eventually(n.t, patience, func() error {
		if got := n.lookUp(name); got.GetId() != want.id() || got.GetPinned() != pinned {
			return fmt.Errorf("%s is {%v}, and should be %s with pinned: %t", name, got, want.id(), pinned)
		}
		return nil
	})
}

func (n *testNode) awaitGone(name string) {
	n.t.Helper()
	graphtest.Eventually(n.t, patience, func() error {
		if got := n.lookUp(name); got != nil {
			return fmt.Errorf("%s is still there: %v", name, got)
		}
		return nil
	})
}

// contents describes all that the node holds: names, blobs, uploads and layers.
func (n *testNode) contents() string {
	n.t.Helper()
	listed, err := n.List(n.t.Context())
	check(n.t, err)
	text := fmt.Sprintln(listed)
	for _, pattern := range []string{"*.content/blobs/*/*", "*.content/ingest/*", "*.overlayfs/snapshots/*"} {
		paths, err := filepath.Glob(n.dir + "/root/" + pattern)
		check(n.t, err)
		for _, path := range paths {
			text += filepath.Base(path) + "\n"
		}
	}
	return text
}

// settled is contents, once what an earlier import no longer needs has gone.
func (n *testNode) settled() string {
	n.t.Helper()
	check(n.t, collect(n.t.Context(), n.client))
	return n.contents()
}

func (n *testNode) blobFile(blob []byte) string {
	return blobFile(n.Root, digest.FromBytes(blob))
}

// repair runs the image check to its end.
func (n *testNode) repair() {
	n.t.Helper()
	done := make(chan error, 1)
	graphtest.Run(n.t, graph.Service{Name: "image-check", Run: func(ctx context.Context) error {
		done <- n.scrub(ctx)
		return nil
	}})
	check(n.t, <-done)
}

// wantLost checks that the status names just those images.
func (n *testNode) wantLost(names ...string) {
	n.t.Helper()
	warnings := Warnings(n.Record)
	if len(warnings) != len(names) {
		n.t.Fatalf("the status should name %q, and says %q", names, warnings)
	}
	for i, name := range names {
		if !strings.Contains(warnings[i], "image "+name+" was lost") {
			n.t.Errorf("the status should name %s, and says %q", name, warnings[i])
		}
	}
}
