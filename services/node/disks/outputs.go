package disks

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	EtcdDir *graph.Value[string]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		EtcdDir: graph.NewValue[string]("etcd's directory"),
	}
}
