package namespaces

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/cli/clitest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const (
	soakFor = time.Hour
	// Kubernetes keeps each pod's events for an hour, so the pace of the rounds bounds what may grow without a leak.
	soakRound = 80 * time.Second
	// A heap doubles between two collections, so it takes many samples in each round to find its floor.
	soakSamples = 16
	// Each round runs these pods, and restarts the next of these services.
	soakJob = `
apiVersion: batch/v1
kind: Job
metadata: {name: churn}
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: ` + rig.BusyboxImage + `
          command: [sh, -c, "echo done >/scratch/file"]
          volumeMounts: [{name: scratch, mountPath: /scratch}]
      volumes: [{name: scratch, emptyDir: {}}]
`
	soakServices = "scheduler controller-manager dns lead addons network-policy volumes node steward rollout mesh " +
		"node-api peer-api image-check"
)

// soakGauges returns what must stay flat, by name.
func soakGauges(t *testing.T, c rig.Cluster) map[string]float64 {
	t.Helper()
	all := map[string]float64{}
	for _, view := range []string{"mounts", "links"} {
		all[view] = float64(len(clitest.Rows[struct{}](t, c.CLI, "inspect", view)))
	}
	for line := range strings.Lines(c.Run(t, "metrics")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch metric, _, _ := strings.Cut(name, "{"); metric {
		case "go_goroutines", "process_open_fds", "process_resident_memory_bytes", "go_memstats_heap_inuse_bytes":
			all[name] = rig.Must[float64](t)(strconv.ParseFloat(value, 64))
		}
	}
	return all
}

// runSoakRound restarts whole processes only at the beginning, since that would hide what they leak.
func runSoakRound(t *testing.T, c rig.Cluster, round int) {
	t.Helper()
	services, processes := strings.Fields(soakServices), []string{"consensus", "containerd", "kubernetes"}
	restart := []string{services[round%len(services)]}
	if round < len(processes) {
		restart = append(restart, processes[round])
	}
	for _, name := range restart {
		c.Run(t, "services", "restart", name)
		c.AwaitReady(t)
	}
	c.Apply(t, soakJob)
	c.AwaitJSONPath(t, "True", `{.status.conditions[?(@.type=="Complete")].status}`, "job", "churn")
	c.Kubectl(t, "delete", "job", "churn", "--cascade=foreground")
}

func TestLongAnHourOfChurnLeaksNothing(t *testing.T) {
	c := rig.New(t, localcluster.Namespaces)
	c.Run(t, c.Up()...)
	c.ImportBusybox(t)
	samples, rounds, pace := map[string]*[6][]float64{}, 0, time.Tick(soakRound/soakSamples)
	for began := time.Now(); time.Since(began) < soakFor; rounds++ {
		sixth := min(int(6*time.Since(began)/soakFor), 5)
		runSoakRound(t, c, rounds)
		var now map[string]float64
		for range soakSamples {
			<-pace
			now = soakGauges(t, c)
			for name, value := range now {
				if samples[name] == nil {
					samples[name] = &[6][]float64{}
				}
				samples[name][sixth] = append(samples[name][sixth], value)
			}
		}
		t.Logf("round %d: %v", rounds, now)
	}
	if len(samples) != 18 {
		t.Errorf("there are %d gauges, and should be four for each of four processes, the mounts and the links",
			len(samples))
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
