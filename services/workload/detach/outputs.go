package detach

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Armed *graph.Value[Armed]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Armed: graph.NewValue[Armed]("the volumes' shutdown"),
	}
}
