package kubelet

import (
	"fmt"
	"maps"

	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/eviction"

	"github.com/keelson-os/keelson/services/workload/reserved"
)

func evictionLimits(machine reserved.Resources) map[string]string {
	limits, margin := maps.Clone(eviction.DefaultEvictionHard), machine.Margin()
	limits["memory.available"], limits["pid.available"] = fmt.Sprint(margin.Memory), fmt.Sprint(margin.PIDs)
	// Upstream's 15% would leave next to nothing between full volumes and eviction.
	signals := []string{"nodefs.available", "nodefs.inodesFree", "imagefs.available", "imagefs.inodesFree"}
	for _, signal := range signals {
		limits[signal] = fmt.Sprint(reserved.EvictBelow, "%")
	}
	return limits
}

// reserve keeps the system's share of each resource from pods, unless the operator has reserved some of that resource.
func reserve(c *kubeletconfig.KubeletConfiguration, system reserved.Resources) {
	all := map[string]string{
		"memory":            fmt.Sprint(system.Memory),
		"cpu":               fmt.Sprint(system.MilliCPU, "m"),
		"pid":               fmt.Sprint(system.PIDs),
		"ephemeral-storage": fmt.Sprint(system.Disk),
	}
	maps.DeleteFunc(all, func(name, _ string) bool { return c.SystemReserved[name] != "" })
	if c.ReservedSystemCPUs != "" {
		delete(all, "cpu")
	}
	maps.Copy(all, c.KubeReserved)
	c.KubeReserved = all
}
