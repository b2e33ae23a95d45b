package membership

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/mesh"
)

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Cache  *graph.Value[*Cache]
	EtcdID *graph.Value[EtcdID]
	Roles  *graph.Value[Roles]
	Hosts  *graph.Value[hosts.Peers]
	Mesh   *graph.Value[mesh.Peers]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Cache:  graph.NewValue[*Cache]("the member cache"),
		EtcdID: graph.NewValue[EtcdID]("the node's place in etcd"),
		Roles:  graph.NewValue[Roles]("the node's roles"),
		Hosts:  graph.NewValue[hosts.Peers]("the members' names"),
		Mesh:   graph.NewValue[mesh.Peers]("the members' pod ranges"),
	}
}
