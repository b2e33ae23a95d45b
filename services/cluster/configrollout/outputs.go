package configrollout

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Store    *graph.Value[*Store]
	Declared *graph.Value[kubelink.Declared]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Store:    graph.NewValue[*Store]("the configuration in etcd"),
		Declared: graph.NewValue[kubelink.Declared]("the revision in force"),
	}
}
