package clock

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Epoch *graph.Value[Epoch]
	State *graph.Value[State]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Epoch: graph.NewValue[Epoch]("the clock's epoch"),
		State: graph.NewValue[State]("the clock's state"),
	}
}
