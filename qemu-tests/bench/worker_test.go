//go:build qemu

package bench

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const (
	worker       = "worker-1"
	workerMemory = "A worker's idle memory, MiB of PSS"
)

// BenchmarkIdleWorker gives each system one controller, and a new worker for each run.
func BenchmarkIdleWorker(b *testing.B) {
	var results [2][runs]figures
	for i, dir := range []string{rig.Out(""), baselineImage(b)} {
		c, disk, keelson := rig.New(b, localcluster.QEMU), filepath.Join(dir, builder.DiskFile), i == 0
		controller := sync.OnceValue(func() kubernetes.Interface {
			_, client := bootToAPod(b, c, disk, keelson, figures{})
			rig.Serve(b, c.Home, rig.Busybox(b), "busybox:1")
			admitProbes(b, client)
			return client
		})
		for run := range runs {
			results[i][run] = kept(b, "worker-"+hash(b, filepath.Join(dir, builder.UpdateFile)), run, func() figures {
				return measureWorker(b, c, controller(), disk, keelson)
			})
			fmt.Printf("run %d, Keelson %t: %v\n", run+1, keelson, results[i][run])
		}
		c.Run(b, "down", "--delete", "--yes")
	}
	printTable([]row{{workerMemory, .6}, {anonymous, 0}}, results[0][:], results[1][:])
}

func measureWorker(t testing.TB, c rig.Cluster, client kubernetes.Interface, disk string, keelson bool) figures {
	if keelson {
		c.Run(t, "up", "--workers", "1")
	} else {
		addBaselineWorker(t, c, disk)
	}
	nodes := client.CoreV1().Nodes()
	graphtest.Eventually(t, patience,
		func() error { _, err := nodes.Get(t.Context(), worker, metav1.GetOptions{}); return err })
	probe := probePod()
	probe.NodeSelector = map[string]string{"kubernetes.io/hostname": worker}
	startPods(t, client, "probe", 1, probe)
	time.Sleep(2 * time.Minute)
	report := awaitProbe(t, c.Named(t, worker))
	printMemory(report)

	c.Run(t, "vm", "delete", worker, "--yes")
	check(t, client.CoreV1().Pods(metav1.NamespaceDefault).Delete(t.Context(), "probe-0", *metav1.NewDeleteOptions(0)))
	if keelson {
		c.Run(t, "nodes", "remove", worker, "--yes")
	} else {
		check(t, nodes.Delete(t.Context(), worker, metav1.DeleteOptions{}))
	}
	return figures{workerMemory: total(report, "Pss"), anonymous: total(report, "Pss_Anon")}
}

// addBaselineWorker gives it the seed of a first controller: the baseline goes by the name alone.
func addBaselineWorker(t testing.TB, c rig.Cluster, disk string) {
	owner, err1 := state.Home(c.Home).Inviter()
	content, err2 := json.Marshal(
		seed.Seed{Version: seed.Version, Action: seed.Found, Name: worker, Secret: rand.Text(), Owner: owner},
	)
	check(t, err1, err2)
	check(t, c.Local(t).Add(t.Context(), localcluster.Plan{Name: worker, Image: disk, Seed: content}))
	c.Run(t, "vm", "start", worker)
}
