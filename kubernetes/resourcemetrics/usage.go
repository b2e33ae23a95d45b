package resourcemetrics

import (
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/metrics/pkg/apis/metrics"
)

const (
	// window is the time over which a busy container's CPU use is averaged, at most. A kubelet takes the difference of
	// its last two samples, which are 10 to 20 seconds apart, and does not say how far. An autoscaler ignores a window
	// that began before the pod was ready, so the longer figure is the safe one.
	window = 20 * time.Second
	// minAge is the least age of a container that has two samples. With one, the kubelet reports that it uses no CPU.
	minAge = 10 * time.Second
)

// nodeUsage is what one kubelet has measured. It is never changed.
type nodeUsage struct {
	measured metav1.Time
	total    corev1.ResourceList
	pods     map[stats.PodReference]podUsage
}

type podUsage struct {
	measured   metav1.Time
	containers []metrics.ContainerMetrics
}

// readSummary returns nil if the kubelet has only just started, and has no rates yet.
func readSummary(s *stats.Summary) *nodeUsage {
	total := resources(s.Node.CPU, s.Node.Memory)
	if total == nil || total.Cpu().IsZero() {
		return nil
	}
	usage := &nodeUsage{measured: s.Node.CPU.Time, total: total, pods: map[stats.PodReference]podUsage{}}
	for _, pod := range s.Pods {
		if p, ok := readPod(pod); ok {
			usage.pods[pod.PodRef] = p
		}
	}
	return usage
}

// readPod gives a pod's usage only if all of its containers are measured. A part would pass for a low use.
func readPod(pod stats.PodStats) (usage podUsage, ok bool) {
	for _, c := range pod.Containers {
		used := resources(c.CPU, c.Memory)
		if used == nil || c.CPU.Time.Sub(c.StartTime.Time) < minAge {
			return podUsage{}, false
		}
		usage.containers = append(usage.containers, metrics.ContainerMetrics{Name: c.Name, Usage: used})
		if usage.measured.IsZero() || c.CPU.Time.Before(&usage.measured) {
			usage.measured = c.CPU.Time
		}
	}
	slices.SortFunc(usage.containers, func(a, b metrics.ContainerMetrics) int {
		return strings.Compare(a.Name, b.Name)
	})
	return usage, len(usage.containers) > 0
}

// resources returns nil if a figure is missing. The kubelet writes a working set of 0 where it could read none.
func resources(cpu *stats.CPUStats, memory *stats.MemoryStats) corev1.ResourceList {
	if cpu == nil || cpu.UsageNanoCores == nil || memory == nil || memory.WorkingSetBytes == nil {
		return nil
	}
	nanoCores, bytes := *cpu.UsageNanoCores, *memory.WorkingSetBytes
	if bytes == 0 || max(nanoCores, bytes) > math.MaxInt64 {
		return nil
	}
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(nanoCores), resource.Nano),
		corev1.ResourceMemory: *resource.NewQuantity(int64(bytes), resource.BinarySI),
	}
}
