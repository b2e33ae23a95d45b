//go:build qemu

package bench

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	nodeclient "github.com/keelson-os/keelson/api/client"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/cmd/keelson/home"
	"github.com/keelson-os/keelson/harness"
	"github.com/keelson-os/keelson/harness/inside"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/localcluster/lan"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// A system is a control plane for the harness.
type system struct {
	files harness.Files
	// cli is empty for the baseline.
	cli string
}

func systems(t testing.TB) [2]system {
	programs, err := harness.Build(t.Context())
	check(t, err)
	return [2]system{{programs.Files(), programs.CLI()}, {files: baselineFiles(t, "harness")}}
}

// start returns once the controllers work.
func (s system) start(t testing.TB) (*harness.Node, *kubernetes.Clientset) {
	network, err := lan.New(t.Context(), lan.Config{})
	check(t, err)
	node, cli, secret := harness.New(t, s.files, network, 10), clitest.CLI{Program: s.cli, Home: t.TempDir(), Patience: patience}, rand.Text()
	owner, err1 := home.Home(cli.Home).Owner()
	encoded, err2 := json.Marshal(seed.Seed{Version: seed.Version, Action: seed.Found, Name: "node", Secret: secret, Owner: owner})
	check(t, err1, err2, os.WriteFile(filepath.Join(node.Root, inside.SeedFile), encoded, 0o600),
		home.Home(cli.Home).Save(home.Cluster{Secret: secret, Nodes: []home.Node{{NodeAPI: node.Expose(nodeclient.Port), Kubernetes: "unused"}}}))
	node.Start()
	var client *kubernetes.Clientset
	if address := node.Expose(layout.APIServerPort); s.cli != "" {
		client = newClient(t, address, keelsonCredential(t, cli))
	} else {
		client = newClient(t, address, baselineCredential(t, node.Console))
	}
	graphtest.Eventually(t, patience, func() error { return awaitControllers(t, client, "load") })
	return node, client
}

// BenchmarkAPI runs the two control planes on the host, in turn.
func BenchmarkAPI(b *testing.B) {
	results, both := [2][runs]figures{}, systems(b)
	for run := range runs {
		for i, s := range both {
			results[i][run] = kept(b, hash(b, slices.Collect(maps.Values(s.files))...), run, func() figures { return measureAPI(b, s) })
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
	defer node.Cut()
	time.Sleep(5 * time.Second) // for the rest of the controllers to start
	f, objects, have := figures{}, client.CoreV1().ConfigMaps("load"), 0
	object := func(i int) *corev1.ConfigMap {
		return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", i)}, Data: map[string]string{"text": strings.Repeat(rand.Text(), 40)}}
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
		for _, pid := range node.Processes() {
			report, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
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
