package volumecapture

import (
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/filetree"
	"github.com/keelson-os/keelson/storage/packs"
	"github.com/keelson-os/keelson/storage/snapshot/catalog"
)

const (
	self     = "/proc/self/exe"
	patience = 30 * time.Second
	// While a node has the file hangFile, its child hangs in the first pause, and writes its PID to hungFile.
	hangFile, hungFile = "hang", "hung"
)

var reaper = sync.OnceValue(func() *process.Reaper { return process.NewReaper("") })

// TestMain is also the main function of the child, and of the tests' pods.
func TestMain(m *testing.M) {
	switch os.Args[0] {
	case Name:
		process.Main(runOrHang, nil)
	case "test-shim":
		runShim(os.Args[1], os.Args[2:])
	case "test-counter":
		count(os.Args[1:])
	}
	m.Run()
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func write(path, content string) {
	check(os.MkdirAll(filepath.Dir(path), 0o700))
	check(os.WriteFile(path, []byte(content), 0o600))
}

func runOrHang(ctx context.Context, link *process.Link[ask, answer], first answer) error {
	root := filepath.Dir(first.Places.Indexes)
	if _, err := os.Stat(filepath.Join(root, hangFile)); isAbsent(err) {
		return runChild(ctx, link, first)
	}
	must(askParent(link, askGroup))
	if _, err := (&remotePauser{link: link}).Pause(ctx); err != nil {
		return err
	}
	write(filepath.Join(root, hungFile), strconv.Itoa(os.Getpid()))
	time.Sleep(2 * patience)
	return nil
}

// runShim works in a bundle, and starts the container's process, as containerd's shim does.
func runShim(bundle string, volumes []string) {
	check(os.Chdir(bundle))
	attributes := &os.ProcAttr{Dir: "/", Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}}
	runtime.LockOSThread() // for that signal
	p := must(os.StartProcess(self, append([]string{"test-counter"}, volumes...), attributes))
	write("init.pid", strconv.Itoa(p.Pid))
	must(p.Wait())
	os.Exit(0)
}

// count writes each number to one volume after another, so no volume is ever ahead of the one before it, or behind the
// first by more than one.
func count(volumes []string) {
	var files []*os.File
	for _, dir := range volumes {
		files = append(files, must(os.Create(filepath.Join(dir, "count"))))
	}
	for n := 1; ; n++ {
		for _, f := range files {
			must(f.WriteAt(fmt.Appendf(nil, "%09d", n), 0))
			time.Sleep(time.Millisecond)
		}
	}
}

// awaitNumber returns the number in a file, once it is greater than another.
func awaitNumber(t *testing.T, path string, above int) (n int) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		text, _ := os.ReadFile(path)
		if n, _ = strconv.Atoi(string(text)); n <= above {
			return fmt.Errorf("%s has %q, which is not above %d", path, text, above)
		}
		return nil
	})
	return n
}

// A node is a capturer in namespaces, with all its directories under one of the test's.
type node struct {
	*Capturer
	t    *testing.T
	root string
	key  *ecdh.PrivateKey
	// stop stops the service.
	stop context.CancelFunc

	mu     sync.Mutex
	bucket map[[sha256.Size]byte][]byte
}

func newNode(t *testing.T) *node {
	root := must(filepath.EvalSymlinks(t.TempDir()))
	c := New(reaper(), &logs.Store{}, true)
	c.program, c.pods, c.bundles, c.ledger.path = self, root+"/pods", root+"/bundles", root+"/paused.json"
	c.places = places{Volumes: root + "/volumes", FurtherDisks: root + "/mnt", Indexes: root + "/indexes"}
	key := must(ecdh.X25519().GenerateKey(rand.Reader))
	return &node{Capturer: c, t: t, root: root, key: key, bucket: map[[sha256.Size]byte][]byte{}}
}

// start runs the service.
func (n *node) start() *node {
	stopped, stop := context.WithCancel(n.t.Context())
	n.stop = stop
	current := settings{recoveryKey: must(x509.MarshalPKIXPublicKey(n.key.PublicKey())), slowdown: 1}
	graphtest.Run(n.t, graph.Service{Name: Name, Run: func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer context.AfterFunc(stopped, cancel)()
		return n.run(ctx, func() settings { return current })
	}})
	graphtest.Eventually(n.t, patience, func() error {
		if !n.running.Load() {
			return errNotRunning
		}
		return nil
	})
	return n
}

func (n *node) volume(name string) string {
	dir := filepath.Join(n.places.Volumes, name)
	check(os.MkdirAll(dir, 0o700))
	return dir
}

// declarePod makes the directories of a pod with one container, and returns its bundle.
func (n *node) declarePod(name, cgroup string, volumes ...string) string {
	for _, volume := range volumes {
		check(os.MkdirAll(filepath.Join(n.pods, "uid-"+name, localVolumes, volume), 0o700))
	}
	bundle := filepath.Join(n.bundles, rand.Text())
	write(bundle+"/config.json", fmt.Sprintf(`{"annotations":{%q:"uid-%s",%q:"shop",%q:%q},"linux":{"cgroupsPath":%q}}`,
		podUIDAnnotation, name, podNamespaceAnnotation, podNameAnnotation, name, cgroup))
	return bundle
}

// A pod counts in its volumes.
type pod struct {
	t         *testing.T
	shim      *process.Process
	counter   processID
	countFile string
}

func (n *node) startPod(name string, volumes ...string) pod {
	bundle := n.declarePod(name, "", volumes...)
	args := []string{"test-shim", bundle}
	for _, volume := range volumes {
		args = append(args, n.volume(volume))
	}
	p := pod{t: n.t, countFile: args[len(args)-1] + "/count"}
	p.shim = must(reaper().Start(process.Spec{Path: self, Args: args}))
	n.t.Cleanup(func() { p.shim.Stop(0) })
	p.counter = idOf(must(statOf(awaitNumber(n.t, bundle+"/init.pid", 0))))
	p.awaitRunning()
	return p
}

func (p pod) awaitRunning() {
	p.t.Helper()
	awaitNumber(p.t, p.countFile, awaitNumber(p.t, p.countFile, 0))
	graphtest.Eventually(p.t, patience, func() error {
		if must(statOf(p.shim.PID)).State == "T" {
			return errors.New("the shim is stopped")
		}
		return nil
	})
}

func (p pod) wantStopped() {
	p.t.Helper()
	if state := must(statOf(p.counter.PID)).State; state != "T" {
		p.t.Fatalf("the pod is in the state %s", state)
	}
}

// A backup is what a controller has received.
type backup struct {
	node    *node
	results map[string]capturelink.Result
	// uploaded counts the bytes of packs.
	uploaded int
	// onPack and onWaiting are called, if they are set.
	onPack, onWaiting func()
}

func (b *backup) Pack(_ context.Context, _ string, pack []byte) error {
	if b.onPack != nil {
		b.onPack()
	}
	b.node.mu.Lock()
	defer b.node.mu.Unlock()
	b.node.bucket[sha256.Sum256(pack)] = append([]byte(nil), pack...)
	b.uploaded += len(pack)
	return nil
}

func (b *backup) Progress(p capturelink.Progress) {
	if p.Waiting && b.onWaiting != nil {
		b.onWaiting()
	}
}

func (b *backup) Result(r capturelink.Result) error {
	b.results[r.Volume] = r
	return nil
}

func (n *node) newBackup() *backup { return &backup{node: n, results: map[string]capturelink.Result{}} }

// take does as the two ends of the peer API do.
func (b *backup) take(ctx context.Context, r capturelink.Request) error {
	controller, theirs := net.Pipe()
	go func() {
		defer theirs.Close()
		_ = capturelink.SendEnd(theirs, b.node.Serve(b.node.t.Context(), theirs)) // The controller may have hung up.
	}()
	return capturelink.Call(ctx, controller, r, b)
}

func requestFor(volumes ...string) capturelink.Request {
	r := capturelink.Request{Destination: "bucket"}
	for _, name := range volumes {
		r.Volumes = append(r.Volumes, capturelink.Volume{Name: name})
	}
	return r
}

func (n *node) backUp(r capturelink.Request) *backup {
	n.t.Helper()
	b := n.newBackup()
	if err := b.take(n.t.Context(), r); err != nil {
		n.t.Fatal(err)
	}
	return b
}

// read restores a volume, and returns one of its files.
func (b *backup) read(volume, file string) string {
	t, result := b.node.t, b.results[volume]
	t.Helper()
	if result.Error != "" {
		t.Fatalf("%s was not captured: %s", volume, result.Error)
	}
	source := func(_ context.Context, pack packs.Info, offset int64, into []byte) error {
		stored, found := b.node.bucket[pack.Sum]
		if !found {
			return os.ErrNotExist
		}
		copy(into, stored[offset:])
		return nil
	}
	reader := packs.NewReader(result.Packs, source, must(escrow.Identity(b.node.key)))
	in, out := io.Pipe()
	defer in.Close()
	go func() {
		out.CloseWithError(catalog.Read(t.Context(), reader, result.Root, filetree.NewWriter(out), func(_, _ int64) {}))
	}()
	dir := t.TempDir()
	if err := filetree.Extract(t.Context(), dir, in); err != nil {
		t.Fatal(err)
	}
	return string(must(os.ReadFile(filepath.Join(dir, file))))
}

// wantOneInstant checks two volumes of a pod, in the order in which it writes to them.
func (b *backup) wantOneInstant(first, second string) {
	b.node.t.Helper()
	ahead, behind := must(strconv.Atoi(b.read(first, "count"))), must(strconv.Atoi(b.read(second, "count")))
	if ahead != behind && ahead != behind+1 {
		b.node.t.Errorf("the volumes have %d and %d", ahead, behind)
	}
}
