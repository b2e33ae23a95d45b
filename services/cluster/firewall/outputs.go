package firewall

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Guarded *graph.Value[Guarded]
	Closed  *graph.Value[Closed]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Guarded: graph.NewValue[Guarded]("the firewall's base rules"),
		Closed:  graph.NewValue[Closed]("the firewall"),
	}
}
