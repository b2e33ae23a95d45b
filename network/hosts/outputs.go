package hosts

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Written *graph.Value[Written]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Written: graph.NewValue[Written]("the hosts file"),
	}
}
