//go:build qemu

package bench

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// A system is Keelson or the baseline.
type system struct {
	// dir has its image's files.
	dir      string
	baseline bool
}

func systems(t testing.TB) [2]system {
	return [2]system{{dir: rig.Out("")}, {dir: baselineImage(t), baseline: true}}
}

// start runs one node in namespaces, and returns once its kubelet and the controllers work.
func (s system) start(t testing.TB) (*rig.Server, *kubernetes.Clientset) {
	rack := rig.NewEmptyRack(t, localcluster.Namespaces)
	owner, err := state.Home(rack.Home).Owner()
	check(t, err)
	bootstrap := seed.Seed{Version: seed.Version, Action: seed.Found, Name: rig.Node, Secret: rand.Text(), Owner: owner}
	bootstrap.Cluster.Kubernetes.PodNetwork = config.PodNetworkRouted // the host's kernel may have no WireGuard
	encoded, err := json.Marshal(bootstrap)
	check(t, err)
	server := rack.Install(t, filepath.Join(s.dir, builder.DiskFile), string(encoded))
	server.On(t)
	var credential rest.TLSClientConfig
	if s.baseline {
		credential = baselineCredential(t, server.ConsoleText)
	} else {
		check(t, state.Home(rack.Home).Save(state.Cluster{Secret: bootstrap.Secret}))
		rack.Introduce(t, rig.Node, server)
		credential = keelsonCredential(t, rack.CLI)
	}
	client := newClient(t, server.Kubernetes.String(), credential)
	graphtest.Eventually(t, rack.Patience, func() error { return awaitControllers(t, client, "load") })
	graphtest.Eventually(t, rack.Patience, func() error { return checkNodeIsReady(t, client) })
	return server, client
}

// checkNodeIsReady keeps a system whose kubelet does not run from being compared with one whose kubelet does.
func checkNodeIsReady(t testing.TB, client kubernetes.Interface) error {
	node, err := client.CoreV1().Nodes().Get(t.Context(), rig.Node, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
			return nil
		}
	}
	return fmt.Errorf("the Node is not ready: %v", node.Status.Conditions)
}

// BenchmarkAPI runs a node of each system in namespaces, in turn.
func BenchmarkAPI(b *testing.B) {
	results, both := [2][runs]figures{}, systems(b)
	for run := range runs {
		for i, s := range both {
			// The machines' benchmark keeps its figures by the hash of the update alone.
			measured := "api-" + hash(b, filepath.Join(s.dir, builder.UpdateFile))
			results[i][run] = kept(b, measured, run, func() figures { return measureAPI(b, s) })
		}
	}
	var rows []row
	for _, name := range slices.Sorted(maps.Keys(results[0][0])) {
		rows = append(rows, row{name, 1})
	}
	printTable(rows, results[0][:], results[1][:])
}

func measureAPI(t testing.TB, s system) figures {
	node, client := s.start(t)
	defer node.Off(t)
	time.Sleep(5 * time.Second) // for the rest of the controllers to start
	f, objects, have := figures{}, client.CoreV1().ConfigMaps("load"), 0
	object := func(i int) *corev1.ConfigMap {
		return &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", i)},
			Data:       map[string]string{"text": strings.Repeat(rand.Text(), 40)},
		}
	}
	for _, count := range []int{1000, 10000} {
		p99(t, count-have, func(i int) error {
			_, err := objects.Create(t.Context(), object(have+i), metav1.CreateOptions{})
			return err
		})
		have = count
		label := fmt.Sprintf("%d,000 objects: ", count/1000)
		f[label+"p99 of reads, ms"] = p99(t, 3000, func(i int) error {
			_, err := objects.Get(t.Context(), fmt.Sprint("object-", i*7%count), metav1.GetOptions{})
			return err
		})
		f[label+"p99 of writes, ms"] = p99(t, 3000, func(i int) error {
			_, err := objects.Update(t.Context(), object(i*7%count), metav1.UpdateOptions{})
			return err
		})
		for _, pid := range node.Inside().Processes() {
			report, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
			if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) {
				continue // it was a short command, such as nft
			}
			check(t, err)
			f[label+"memory, MiB of PSS"] += total(string(report), "Pss")
		}
	}
	return f
}

// p99 makes count calls from four clients at once.
func p99(t testing.TB, count int, call func(i int) error) (milliseconds float64) {
	const clients = 4
	took, errs := make([]time.Duration, count), make([]error, clients)
	var all sync.WaitGroup
	for client := range clients {
		all.Go(func() {
			for i := client; i < count && errs[client] == nil; i += clients {
				began := time.Now()
				errs[client] = call(i)
				took[i] = time.Since(began)
			}
		})
	}
	all.Wait()
	check(t, errs...)
	slices.Sort(took)
	return took[count*99/100].Seconds() * 1000
}
