//go:build qemu

package qemutests

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cmd/keelson/clitest"
	"github.com/keelson-os/keelson/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const (
	soakFor = time.Hour
	// Each round replaces these pods, and restarts the next of these services.
	churn = `{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "churn"}, "spec": {"parallelism": 4, "completions": 4, "template": {"spec": {"restartPolicy": "Never",
  "containers": [{"name": "work", "image": "imported.test/busybox:1", "command": ["sh", "-c", "echo done >/scratch/file"], "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}],
  "volumes": [{"name": "scratch", "emptyDir": {}}]}}}}`
	churned = "scheduler controller-manager dns lead addons network-policy volumes node steward rollout mesh node-api peer-api image-check"
)

// gauges returns what must stay flat, by name.
func (n *node) gauges(t *testing.T) map[string]float64 {
	all := map[string]float64{"mounts": float64(len(clitest.Rows[struct{}](t, n.CLI, "inspect", "mounts"))), "links": float64(len(clitest.Rows[struct{}](t, n.CLI, "inspect", "links")))}
	for line := range strings.Lines(n.Run(t, "metrics")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if metric, _, _ := strings.Cut(name, "{"); slices.Contains([]string{"go_goroutines", "process_open_fds", "process_resident_memory_bytes", "go_memstats_heap_inuse_bytes"}, metric) {
			all[name] = must[float64](t)(strconv.ParseFloat(value, 64))
		}
	}
	return all
}

// Whole processes are restarted only at the beginning, since that would hide what they leak.
func TestAnHourOfChurnLeaksNothing(t *testing.T) {
	n := &node{Cluster: rig.New(t, localcluster.QEMU)}
	n.Run(t, n.Up()...)
	n.Run(t, "images", "import", rig.Archive(t, rig.Busybox(t), "imported.test/busybox:1"))
	services, samples, rounds := strings.Fields(churned), map[string]*[6][]float64{}, 0
	for began := time.Now(); time.Since(began) < soakFor; rounds++ {
		sixth := int(6 * time.Since(began) / soakFor)
		restart := []string{services[rounds%len(services)]}
		if rounds < 3 {
			restart = append(restart, []string{"consensus", "containerd", "kubernetes"}[rounds])
		}
		for _, name := range restart {
			n.Run(t, "services", "restart", name)
			n.AwaitReady(t)
		}
		n.With(churn).Run(t, "kubectl", "create", "--validate=false", "-f", "-")
		n.kubectl(t, "wait", "--for=condition=Complete", "job/churn", "--timeout=9m")
		n.kubectl(t, "delete", "job", "churn", "--cascade=foreground")
		now := n.gauges(t)
		t.Logf("round %d: %v", rounds, now)
		for name, value := range now {
			if samples[name] == nil {
				samples[name] = &[6][]float64{}
			}
			samples[name][sixth] = append(samples[name][sixth], value)
		}
	}
	if len(samples) != 18 {
		t.Errorf("there are %d gauges, and should be four for each of four processes, the mounts and the links", len(samples))
	}
	table := fmt.Sprintf("%d rounds; the least of each 10 minutes:\n", rounds)
	for _, name := range slices.Sorted(maps.Keys(samples)) {
		var least [6]float64
		for i, values := range samples[name] {
			if len(values) == 0 {
				t.Fatalf("no round began in minutes %d to %d", 10*i, 10*i+10)
			}
			least[i] = slices.Min(values)
		}
		table += fmt.Sprintf("%s %.0f\n", name, least)
		// A leak raises the floor. One of anything in each round would be some twenty here.
		allowed := least[2] + 10
		if strings.Contains(name, "_bytes") {
			allowed = least[2]*1.15 + 8<<20
		}
		if least[5] > allowed {
			t.Errorf("%s has grown from %.0f to %.0f", name, least[2], least[5])
		}
	}
	t.Log(table)
}
