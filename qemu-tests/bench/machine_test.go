//go:build qemu

package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/image/builder"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const (
	memory    = "Idle memory, MiB of PSS"
	anonymous = "The anonymous part of that, MiB"
	firstPod  = "First power-on to a running pod, s"
	afterCut  = "Power cut to the same pod running again, s"
	idleCPU   = "Idle CPU, % of a host core"
	manyPods  = "Starting 30 pods, s"
	nodeAPI   = "First power-on to the node API, s"

	// podsLimit ends the wait for 30 pods, since an emulated machine that is overloaded may never start them all.
	podsLimit = 6 * time.Minute
)

// BenchmarkMachine measures one machine at a time, and the two systems take turns.
func BenchmarkMachine(b *testing.B) {
	var results [2][runs]figures
	busybox, dirs := rig.Busybox(b), []string{rig.Out(""), baselineImage(b)}
	for run := range runs {
		for i, dir := range dirs {
			results[i][run] = kept(b, hash(b, filepath.Join(dir, builder.UpdateFile)), run, func() figures {
				return measureMachine(b, filepath.Join(dir, builder.DiskFile), i == 0, busybox)
			})
		}
		fmt.Printf("run %d: Keelson %v\n      baseline %v\n", run+1, results[0][run], results[1][run])
	}
	printTable([]row{{memory, .45}, {anonymous, .6}, {firstPod, .5}, {afterCut, .5}, {idleCPU, .6}, {manyPods, .8}},
		results[0][:], results[1][:])
	fmt.Printf("A time of %.0f s for the pods says only that they took longer.\n", podsLimit.Seconds())
	api, text := summary(results[0][:], nodeAPI)
	pod, _ := summary(results[0][:], firstPod)
	fmt.Printf("%s: %s, which is %.2f of the time to the first pod (target 0.25)\n", nodeAPI, text, api/pod)
	update, err1 := os.ReadFile(rig.Out(builder.UpdateFile))
	packer, err2 := zstd.NewWriter(nil)
	check(b, err1, err2)
	fmt.Printf("The update, compressed by zstd: %.1f MB (target 130)\n",
		float64(len(packer.EncodeAll(update, nil)))/1e6)
}

// powerOn returns once QEMU runs. "keelson up" would go on to wait for a node API, which the baseline lacks.
func powerOn(t testing.TB, c rig.Cluster, disk string) *localcluster.Machine {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { _, _ = c.Try(ctx, c.Up("--image", disk)...) }()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if local, err := localcluster.Open(
			filepath.Join(c.Home, "local"),
			c.Program,
		); err == nil &&
			local.Machines[0].PID() != 0 {
			return local.Machines[0]
		}
	}
	t.Fatal("the machine did not start")
	return nil
}

func bootToAPod(
	t testing.TB,
	c rig.Cluster,
	disk string,
	keelson bool,
	f figures,
) (*localcluster.Machine, kubernetes.Interface) {
	machine, began := powerOn(t, c, disk), time.Now()
	var credential rest.TLSClientConfig
	if keelson {
		awaitNodeAPI(t, c, machine)
		f[nodeAPI] = time.Since(began).Seconds()
		credential = keelsonCredential(t, c.CLI)
	} else {
		credential = baselineCredential(t,
			func() string { return strings.Join(machine.Console().Lines(), "\n") + "\n" })
	}
	client := newClient(t, machine.Kubernetes.String(), credential)
	startPods(t, client, "first", 1, pausePod())
	f[firstPod] = time.Since(began).Seconds()
	return machine, client
}

// awaitNodeAPI calls only once the console shows an address. A call before that would wait
// out TCP's retransmissions, and many of them would slow the machine down.
func awaitNodeAPI(t testing.TB, c rig.Cluster, machine *localcluster.Machine) {
	hasAddress := func(line string) bool { return strings.Contains(line, "network is running") }
	console, deadline := machine.Console(), time.Now().Add(patience)
	for ; !slices.ContainsFunc(console.Lines(), hasAddress); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the machine has no address")
		}
	}
	graphtest.Eventually(t, patience, func() error { _, err := c.Try(t.Context(), "status"); return err })
}

func measureMachine(t testing.TB, disk string, keelson bool, busybox container.Spec) figures {
	c, f := rig.New(t, localcluster.QEMU), figures{}
	machine, client := bootToAPod(t, c, disk, keelson, f)

	// The clock of the idle figures starts once the probe's own pull and start are over.
	check(t, client.CoreV1().Pods(metav1.NamespaceDefault).Delete(t.Context(), "first-0", metav1.DeleteOptions{}))
	rig.Serve(t, c.Home, busybox, "busybox:1")
	admitProbes(t, client)
	startPods(t, client, "probe", 1, probePod())
	time.Sleep(time.Minute)
	before := awaitProbe(t, machine)
	idle, used := time.Now(), cpuSeconds(t, machine.PID())
	time.Sleep(time.Minute)
	f[idleCPU] = 100 * (cpuSeconds(t, machine.PID()) - used) / time.Since(idle).Seconds()
	report := awaitProbe(t, machine)
	f[memory], f[anonymous] = total(report, "Pss"), total(report, "Pss_Anon")
	printProcesses(before, report)
	printMemory(report)

	c.Run(t, "vm", "cut", rig.Node)
	cut := time.Now()
	c.Run(t, "vm", "start", rig.Node)
	awaitProbe(t, machine)
	f[afterCut] = time.Since(cut).Seconds()

	graphtest.Eventually(t, patience, func() error { return awaitControllers(t, client, "after-the-cut") })
	startPods(t, client, "warm", 1, pausePod()) // shows that the scheduler is back too
	time.Sleep(20 * time.Second)
	began := time.Now()
	fmt.Println(startPodsWithin(t, podsLimit, client, "many", 30, pausePod()), "of 30 pods run")
	f[manyPods] = time.Since(began).Seconds()
	c.Run(t, "vm", "cut", rig.Node)
	return f
}
