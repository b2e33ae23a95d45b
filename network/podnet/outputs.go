package podnet

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Ready *graph.Value[Ready]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Ready: graph.NewValue[Ready]("the pod network"),
	}
}
