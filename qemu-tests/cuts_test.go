//go:build qemu

package qemutests

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/faults"
	"github.com/keelson-os/keelson/qemu-tests/ledger"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// suite returns one with no faults yet, whose clients each go to one controller.
func (n *node) suite(t *testing.T, name string, count int, controllers ...string) faults.Suite {
	s := faults.Suite{Name: name, Count: count, Pause: 500 * time.Millisecond, Patience: n.Patience}
	credential := n.Credential(t)
	for _, name := range controllers {
		s.Clients = append(
			s.Clients,
			ledger.NewClient(credential, 10*time.Second, n.NodeDialer(t, name, layout.APIServerPort)),
		)
	}
	s.AwaitHealthy = func(t *testing.T) { n.AwaitAllReady(t, len(controllers)) }
	return s
}

// cut pulls the plug, and drops what the disk had not flushed.
func (n *node) cut(t *testing.T, name string, r *rand.Rand) string {
	if err := n.Named(t, name).Cut(); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%s lost %d KiB", name, rig.Must[int](t)(n.disks[name].Drop(r))>>10)
}

// cutAfter cuts the one node's power after up to so long, and turns it on again.
func (n *node) cutAfter(t *testing.T, r *rand.Rand, most time.Duration) string {
	delay := faults.Between(r, 0, most)
	time.Sleep(delay)
	defer n.Run(t, "vm", "start", rig.Node)
	return fmt.Sprintf("after %s %s", delay, n.cut(t, rig.Node, r))
}

func (n *node) cutDuringWrites() faults.Fault {
	return faults.Fault{Name: "during writes", Inflict: func(t *testing.T, r *rand.Rand) string {
		time.Sleep(2 * time.Second)
		return n.cutAfter(t, r, 3*time.Second)
	}}
}

// A puller is a pod whose image is new each time, and which runs only if a large file of that is whole.
type puller struct {
	*node
	registry atomic.Pointer[http.Handler]
	fetching chan struct{}
	pod      string
}

func (p *puller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.Contains(r.URL.Path, "/blobs/") && len(p.fetching) == 0 {
		p.fetching <- struct{}{}
	}
	(*p.registry.Load()).ServeHTTP(w, r)
}

func (p *puller) cutDuringAPull(t *testing.T, r *rand.Rand) string {
	spec, load, tag := rig.Busybox(t), make([]byte, 16<<20), fmt.Sprint(r.Uint32())
	for i := range load {
		load[i] = byte(r.Uint32())
	}
	spec.Programs["load"] = load
	p.registry.Store(new(rig.NewRegistry(t, spec, "load:"+tag)))
	if p.pod != "" {
		p.Kubectl(t, "delete", "pod", p.pod, "--now", "--wait=false")
	}
	for p.pod = "puller-" + tag; len(p.fetching) > 0; {
		<-p.fetching
	}
	p.Kubectl(t, "run", p.pod, "--image="+rig.Registry+"/load:"+tag, "--", "sh", "-c",
		fmt.Sprintf("busybox sha256sum /load | grep %x && exec httpd -f -p 8080", sha256.Sum256(load)))
	select {
	case <-p.fetching:
	case <-time.After(p.Patience):
		t.Fatal("the image is not being pulled")
	}
	return p.cutAfter(t, r, 4*time.Second)
}

func TestThirtyPowerCuts(t *testing.T) {
	p := &puller{node: &node{Cluster: rig.New(t, localcluster.QEMU)}, fetching: make(chan struct{}, 64)}
	p.disks = faults.ServeDisks(t, p.Home, rig.Node)
	began := time.Now()
	p.Run(t, p.Up()...)
	boot := time.Since(began)
	p.registry.Store(new(rig.BystanderRegistry(t)))
	rig.Handle(t, rig.Listen(t, p.Home, 5000), p)
	p.StartBystander(t)

	s := p.suite(t, "cuts", 30, rig.Node)
	s.Faults = []faults.Fault{p.cutDuringWrites(), {Name: "during a pull", Inflict: p.cutDuringAPull},
		{Name: "during the boot after a cut", Inflict: func(t *testing.T, r *rand.Rand) string {
			return p.cutAfter(t, r, time.Second) + ", and " + p.cutAfter(t, r, boot*3/4)
		}}}
	s.AwaitHealthy = func(t *testing.T) {
		p.AwaitReady(t)
		p.AwaitBystander(t, rig.AsBuilt)
		if p.pod != "" {
			p.AwaitOutput(t, "httpd", "kubectl", "exec", p.pod, "--", "cat", "/proc/1/comm")
		}
		for _, service := range p.Services(t) {
			if strings.Contains(service.LastError+service.Detail, "damaged") {
				t.Errorf("the cut has left damage: %+v", service)
			}
		}
	}
	s.Hold(t)

	t.Run("AStalledDiskCostsOnlyTime", func(t *testing.T) {
		before := p.Services(t)
		s.Name, s.Count, s.Seed, s.Faults = "stall", 1, 1, []faults.Fault{
			{Name: "a stalled disk", Inflict: func(*testing.T, *rand.Rand) string {
				p.disks[rig.Node].Stall(75 * time.Second)
				return "75 s"
			}},
		}
		s.Hold(t)
		for _, process := range []string{"consensus", "containerd", "kubernetes"} {
			if was, is := before[process], p.Services(t)[process]; is.PID == 0 || is.PID != was.PID {
				t.Errorf("%s was %+v, and is %+v", process, was, is)
			}
		}
	})
}

// withoutFsync returns a disk image whose etcd acknowledges writes that are only in memory. No setting does that.
func withoutFsync(t *testing.T) string {
	const line = "e.EnableGRPCGateway = false"
	source, program := rig.Must[string](t)(
		filepath.Abs("../services/cluster/etcd/etcd.go"),
	), filepath.Join(
		t.TempDir(),
		"init",
	)
	changed := rig.File(t, "etcd.go",
		strings.Replace(string(rig.Must[[]byte](t)(os.ReadFile(source))), line, line+"; e.UnsafeNoFsync = true", 1))
	rig.Must[string](t)(
		builder.Go(t.Context(), nil, "build", rig.Must[string](t)(builder.LinkerFlags(t.Context())), "-o", program,
			"-overlay", rig.File(t, "overlay.json", fmt.Sprintf(`{"Replace": {%q: %q}}`, source, changed)),
			builder.Module+"/init"),
	)
	update := variant(t, "0.0.0-no-fsync", func(b *builder.Builder) {
		b.Changes = map[string][]byte{layout.Init: rig.Must[[]byte](t)(os.ReadFile(program))}
	})
	return filepath.Join(filepath.Dir(update), builder.DiskFile)
}

func TestTheSuiteCatchesAnEtcdWithoutFsync(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.disks = faults.ServeDisks(t, n.Home, rig.Node)
	n.Run(t, n.Up("--image", withoutFsync(t))...)
	s := n.suite(t, "no-fsync", 5, rig.Node)
	// What came before is flushed, or else the node would stop over its damaged data, and no client could see a thing.
	n.Run(t, "reboot")
	s.Seed, s.Faults = 1, []faults.Fault{n.cutDuringWrites()}
	err := s.Run(t)
	if t.Log(err); !errors.Is(err, faults.ErrNotLinearizable) {
		t.Error("the suite has not found a lost write")
	}
}
