//go:build qemu

package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/image"
	"github.com/keelson-os/keelson/image/container"
	"github.com/keelson-os/keelson/qemu"
	"github.com/keelson-os/keelson/qemu-tests/rig"
	"github.com/keelson-os/keelson/services/graph/graphtest"
)

const (
	memory    = "Idle memory, MiB of PSS"
	anonymous = "The anonymous part of that, MiB"
	firstPod  = "First power-on to a running pod, s"
	afterCut  = "Power cut to the same pod running again, s"
	idleCPU   = "Idle CPU, % of a host core"
	manyPods  = "Starting 30 pods, s"
	nodeAPI   = "First power-on to the node API, s"

	probePort = 30001
)

// takeTurns measures one machine at a time, and returns Keelson's runs and the baseline's.
func takeTurns(b *testing.B, suffix string, measure func(disk string, keelson bool) figures) (results [2][runs]figures) {
	dirs := []string{rig.Out(""), baselineImage(b)}
	for run := range runs {
		for i, dir := range dirs {
			results[i][run] = kept(b, hash(b, filepath.Join(dir, image.UpdateFile))+suffix, run, func() figures {
				return measure(filepath.Join(dir, image.DiskFile), i == 0)
			})
		}
		fmt.Printf("run %d: Keelson %v\n      baseline %v\n", run+1, results[0][run], results[1][run])
	}
	return results
}

// BenchmarkPods has boots of its own, since it overloads an emulated machine and may not finish.
func BenchmarkPods(b *testing.B) {
	results := takeTurns(b, "-pods", func(disk string, keelson bool) figures {
		c := rig.New(b)
		_, client := bootToAPod(b, c, disk, keelson, figures{})
		time.Sleep(30 * time.Second) // for the rest of the controllers to start
		began := time.Now()
		startPods(b, client, "many", 30, pausePod())
		defer c.Run(b, "vm", "cut", rig.Node)
		return figures{manyPods: time.Since(began).Seconds()}
	})
	printTable([]row{{manyPods, .8}}, results[0][:], results[1][:])
}

func BenchmarkMachine(b *testing.B) {
	busybox := rig.Busybox(b)
	results := takeTurns(b, "", func(disk string, keelson bool) figures { return measureMachine(b, disk, keelson, busybox) })
	printTable([]row{{memory, .45}, {anonymous, .6}, {firstPod, .5}, {afterCut, .5}, {idleCPU, .6}}, results[0][:], results[1][:])
	api, text := summary(results[0][:], nodeAPI)
	pod, _ := summary(results[0][:], firstPod)
	fmt.Printf("%s: %s, which is %.2f of the time to the first pod (target 0.25)\n", nodeAPI, text, api/pod)
	update, err1 := os.ReadFile(rig.Out(image.UpdateFile))
	packer, err2 := zstd.NewWriter(nil)
	check(b, err1, err2)
	fmt.Printf("The update, compressed by zstd: %.1f MB (target 130)\n", float64(len(packer.EncodeAll(update, nil)))/1e6)
}

// powerOn returns once QEMU runs. "keelson up" would go on to wait for a node API, which the baseline lacks.
func powerOn(t testing.TB, c rig.Cluster, disk string) *qemu.Machine {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { _, _ = c.Try(ctx, c.Up("--image", disk)...) }()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if local, err := qemu.Open(filepath.Join(c.Home, "local")); err == nil && local.Machines[0].PID() != 0 {
			return local.Machines[0]
		}
	}
	t.Fatal("the machine did not start")
	return nil
}

func bootToAPod(t testing.TB, c rig.Cluster, disk string, keelson bool, f figures) (*qemu.Machine, kubernetes.Interface) {
	machine, began := powerOn(t, c, disk), time.Now()
	var credential rest.TLSClientConfig
	if keelson {
		graphtest.Eventually(t, patience, func() error { _, err := c.Try(t.Context(), "status"); return err })
		f[nodeAPI] = time.Since(began).Seconds()
		credential = keelsonCredential(t, c.CLI)
	} else {
		credential = baselineCredential(t, func() string { return strings.Join(machine.Console().Lines(), "\n") + "\n" })
	}
	client := newClient(t, machine.Kubernetes.String(), credential)
	startPods(t, client, "first", 1, pausePod())
	f[firstPod] = time.Since(began).Seconds()
	return machine, client
}

func measureMachine(t testing.TB, disk string, keelson bool, busybox container.Spec) figures {
	c, f := rig.New(t), figures{}
	machine, client := bootToAPod(t, c, disk, keelson, f)
	ready := time.Now()

	check(t, client.CoreV1().Pods(metav1.NamespaceDefault).Delete(t.Context(), "first-0", metav1.DeleteOptions{}))
	rig.Serve(t, c.Home, busybox, "busybox:1")
	startPods(t, client, "probe", 1, probePod())
	time.Sleep(time.Until(ready.Add(time.Minute)))
	idle, used := time.Now(), cpuSeconds(t, machine.PID())
	time.Sleep(time.Until(ready.Add(2 * time.Minute)))
	f[idleCPU] = 100 * (cpuSeconds(t, machine.PID()) - used) / time.Since(idle).Seconds()
	report := awaitProbe(t, machine)
	f[memory], f[anonymous] = total(report, "Pss"), total(report, "Pss_Anon")

	c.Run(t, "vm", "cut", rig.Node)
	cut := time.Now()
	c.Run(t, "vm", "start", rig.Node)
	awaitProbe(t, machine)
	f[afterCut] = time.Since(cut).Seconds()
	c.Run(t, "vm", "cut", rig.Node)
	return f
}

// probePod tells whoever connects how much memory each process has.
func probePod() corev1.PodSpec {
	return corev1.PodSpec{HostPID: true, HostNetwork: true, Containers: []corev1.Container{{
		Name: "probe", Image: rig.Registry + "/busybox:1", SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
		Command: []string{"nc", "-ll", "-p", strconv.Itoa(probePort), "-e", "sh", "-c", "grep -s ^Pss /proc/[0-9]*/smaps_rollup; echo end"},
	}}}
}

func awaitProbe(t testing.TB, machine *qemu.Machine) (report string) {
	graphtest.Eventually(t, patience, func() error {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", netip.AddrPortFrom(machine.Loopback, probePort).String())
		if err != nil {
			return err
		}
		defer conn.Close()
		text, _ := io.ReadAll(conn)
		if report = string(text); !strings.HasSuffix(report, "end\n") {
			return errors.New("the probe does not answer")
		}
		return nil
	})
	return report
}

// total sums a field of smaps_rollup, in MiB.
func total(report, field string) (sum float64) {
	for _, m := range regexp.MustCompile(`\b`+field+`: +(\d+) kB`).FindAllStringSubmatch(report, -1) {
		kib, _ := strconv.ParseFloat(m[1], 64)
		sum += kib / 1024
	}
	return sum
}

func cpuSeconds(t testing.TB, pid int) float64 {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	check(t, err)
	var user, system float64
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system)
	check(t, err)
	return (user + system) / 100
}

func TestTenPodsRunIn768MiB(t *testing.T) {
	c := rig.New(t)
	c.Run(t, c.Up("--memory", "768")...)
	startPods(t, newClient(t, c.Machine(t).Kubernetes.String(), keelsonCredential(t, c.CLI)), "small", 10, pausePod())
	c.Shows(t, "False", "kubectl", "get", "node", rig.Node, "-o", `jsonpath={..conditions[?(@.type=="MemoryPressure")].status}`)
	for name, s := range c.Services(t) {
		if s.Restarts > 0 || s.State != "running" {
			t.Errorf("%s is %+v", name, s)
		}
	}
}
