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

// discardCheckpoints removes those that the kubelet would end the process over: damaged ones, and those of another policy.
// It works their content out again from the pods. Each is judged by upstream's own reader.
func discardCheckpoints(log klog.Logger, dir string, c *kubeletconfig.KubeletConfiguration) error {
	resources := func(name string) error { return failure(allocation.NewStateCheckpoint(log, dir, name)) }
	for name, read := range map[string]func(string) error{
		"allocated_pods_state": resources,
		"actuated_pods_state":  resources,
		"cpu_manager_state": func(name string) error {
			return failure(cpu.NewCheckpointState(log, dir, name, cmp.Or(c.CPUManagerPolicy, "none"), nil))
		},
		"memory_manager_state": func(name string) error {
			return failure(memory.NewCheckpointState(log, dir, name, cmp.Or(c.MemoryManagerPolicy, "None")))
		},
		"dra_manager_state": func(name string) error {
			claims, err := dra.NewCheckpointer(dir, name)
			if err != nil {
				return err
			}
			return failure(claims.GetOrCreate())
		},
	} {
		path := filepath.Join(dir, name)
		if _, missing := os.Stat(path); missing != nil {
			continue
		}
		if cause := read(name); cause != nil {
			log.Error(cause, "discarding a checkpoint", "file", path)
			if err := os.Remove(path); err != nil {
				return err
			}
		}
	}
	return nil
}

func failure[T any](_ T, err error) error { return err }
