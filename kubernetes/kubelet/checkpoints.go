package kubelet

import (
	"cmp"
	"os"
	"path/filepath"

	"k8s.io/klog/v2"
	allocation "k8s.io/kubernetes/pkg/kubelet/allocation/state"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	cpu "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/state"
	dra "k8s.io/kubernetes/pkg/kubelet/cm/dra/state"
	memory "k8s.io/kubernetes/pkg/kubelet/cm/memorymanager/state"
)

// discardCheckpoints removes the checkpoints over which the kubelet would end the process: those that are damaged, and
// those of another policy. The kubelet works their content out again from the pods.
func discardCheckpoints(log klog.Logger, dir string, c *kubeletconfig.KubeletConfiguration) error {
	for name, read := range checkpointReaders(log, dir, c) {
		path := filepath.Join(dir, name)
		if _, err := os.Stat(path); err != nil {
			continue
		}
		cause := read(name)
		if cause == nil {
			continue
		}
		log.Error(cause, "discarding a checkpoint", "file", path)
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// checkpointReaders returns upstream's own reader for each checkpoint, by the name of its file.
func checkpointReaders(
	log klog.Logger, dir string, c *kubeletconfig.KubeletConfiguration,
) map[string]func(name string) error {
	resources := func(name string) error {
		_, err := allocation.NewStateCheckpoint(log, dir, name)
		return err
	}
	return map[string]func(string) error{
		"allocated_pods_state": resources,
		"actuated_pods_state":  resources,
		"cpu_manager_state": func(name string) error {
			_, err := cpu.NewCheckpointState(log, dir, name, cmp.Or(c.CPUManagerPolicy, "none"), nil)
			return err
		},
		"memory_manager_state": func(name string) error {
			_, err := memory.NewCheckpointState(log, dir, name, cmp.Or(c.MemoryManagerPolicy, "None"))
			return err
		},
		"dra_manager_state": func(name string) error {
			claims, err := dra.NewCheckpointer(dir, name)
			if err != nil {
				return err
			}
			_, err = claims.GetOrCreate()
			return err
		},
	}
}
