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
	for _, signal := range []string{"nodefs.available", "nodefs.inodesFree", "imagefs.available", "imagefs.inodesFree"} {
		limits[signal] = fmt.Sprint(reserved.EvictBelow, "%")
	}
	return limits
}

// keepBack reserves each resource of which the operator has reserved nothing.
func keepBack(c *kubeletconfig.KubeletConfiguration, system reserved.Resources) {
	all := map[string]string{}
	for name, amount := range map[string]string{
		"memory": fmt.Sprint(system.Memory), "cpu": fmt.Sprint(system.MilliCPU, "m"), "pid": fmt.Sprint(system.PIDs), "ephemeral-storage": fmt.Sprint(system.Disk),
	} {
		if c.SystemReserved[name] == "" && (name != "cpu" || c.ReservedSystemCPUs == "") {
			all[name] = amount
		}
	}
	maps.Copy(all, c.KubeReserved)
	c.KubeReserved = all
}
