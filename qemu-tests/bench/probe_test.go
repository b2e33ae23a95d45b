//go:build qemu

package bench

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

const probePort = 30001

// probePod tells whoever connects how much memory and CPU time each process has used.
func probePod() corev1.PodSpec {
	const script = "grep -s ^Pss /proc/[0-9]*/smaps_rollup; cat /proc/[0-9]*/stat; echo end"
	return corev1.PodSpec{HostPID: true, HostNetwork: true, Containers: []corev1.Container{
		{
			Name:            "probe",
			Image:           rig.Registry + "/busybox:1",
			SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			Command:         []string{"nc", "-ll", "-p", strconv.Itoa(probePort), "-e", "sh", "-c", script},
		},
	}}
}

func admitProbes(t testing.TB, client kubernetes.Interface) {
	graphtest.Eventually(t, patience, func() error {
		_, err := client.CoreV1().Namespaces().Patch(t.Context(), metav1.NamespaceDefault, types.MergePatchType,
			[]byte(
				`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}}`,
			), metav1.PatchOptions{})
		return err
	})
}

func awaitProbe(t testing.TB, machine *localcluster.Machine) (report string) {
	graphtest.Eventually(t, patience, func() error {
		conn, err := new(
			net.Dialer,
		).DialContext(t.Context(), "tcp", netip.AddrPortFrom(machine.Loopback, probePort).String())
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

// cpuByName sums the seconds of CPU in lines of /proc/PID/stat, by the processes' names.
func cpuByName(report string) map[string]float64 {
	seconds := map[string]float64{}
	nameAndTicks := regexp.MustCompile(`(?m)^\d+ \((.*)\)(?: \S+){11} (\d+) (\d+) `)
	for _, m := range nameAndTicks.FindAllStringSubmatch(report, -1) {
		for _, field := range m[2:] {
			ticks, _ := strconv.ParseFloat(field, 64)
			seconds[m[1]] += ticks / 100
		}
	}
	return seconds
}

// printProcesses shows where a machine's time went, by two of its reports.
func printProcesses(first, second string) {
	before, after := cpuByName(first), cpuByName(second)
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if after[name] >= 1 {
			fmt.Printf("%-16s %5.1f s of CPU before the idle minute, %4.1f s in it\n", name, before[name],
				after[name]-before[name])
		}
	}
}

// printMemory shows which processes hold a machine's memory.
func printMemory(report string) {
	for _, m := range regexp.MustCompile(`(?m)^(\d+) \((.*)\) `).FindAllStringSubmatch(report, -1) {
		own := strings.Join(regexp.MustCompile(`(?m)^/proc/`+m[1]+`/.*`).FindAllString(report, -1), "\n")
		if pss := total(own, "Pss"); pss >= 1 {
			fmt.Printf("%-16s %5.1f MiB of PSS, %5.1f of them anonymous\n", m[2], pss, total(own, "Pss_Anon"))
		}
	}
}

// cpuSeconds returns what a process of the host has used.
func cpuSeconds(t testing.TB, pid int) (sum float64) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	check(t, err)
	for _, seconds := range cpuByName(string(stat)) {
		sum += seconds
	}
	return sum
}
