package machine

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/storage/disk"
)

// The rest of the graph is the same on both kinds of machine, so each must provide every value, by the same service.
func TestBothKindsOfMachineProvideEachValueByTheSameService(t *testing.T) {
	outputs := NewOutputs()
	hardware := Machine{Disks: &disks.Set{System: &disk.Disk{}}}.Services(outputs, &logs.Store{}, nil)
	namespaces := Machine{InNamespaces: true}.Services(outputs, &logs.Store{}, nil)
	for want, value := range map[string]graph.Key{
		"devices":   outputs.Devices,
		"nameplate": outputs.BootInfo,
		"state":     outputs.State,
		"data":      outputs.Data,
	} {
		if got := provider(hardware, value); got != want {
			t.Errorf("on hardware, %q provides the value of %q", got, want)
		}
		if got := provider(namespaces, value); got != want {
			t.Errorf("in namespaces, %q provides the value of %q", got, want)
		}
	}
}

func provider(services []graph.Service, value graph.Key) string {
	for _, service := range services {
		if slices.Contains(service.Provides, value) {
			return service.Name
		}
	}
	return ""
}
