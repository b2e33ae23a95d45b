package configrollout

import (
	"slices"
	"testing"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func TestAPlanNamesTheNodesWhoseKernelArgumentsChangeAndRestartsNothing(t *testing.T) {
	from, to := &config.File{}, &config.File{}
	to.Cluster.Groups = map[string]config.Settings{"gpu": {Host: config.Host{KernelArguments: []string{"iommu=pt"}}}}
	from.SetDefaults()
	to.SetDefaults()
	members := []*membership.Member{{Name: "a"}, {Name: "b", Group: "gpu"}}
	if got := withNewKernelArguments(members, from, to); !slices.Equal(got, []string{"b"}) {
		t.Errorf("it names %q", got)
	}
	if got := nodeconfig.Assign(to, 1, recipient(members[1])).BootArguments; !slices.Equal(got, []string{"iommu=pt"}) {
		t.Errorf("the node is told of %q", got)
	}
	if services := disturbs(from, to, members[1]); len(services) > 0 {
		t.Errorf("it restarts %q", services)
	}
}
