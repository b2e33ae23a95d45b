package apiproxy

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Open *graph.Value[Address]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Open: graph.NewValue[Address]("the proxy to the apiservers"),
	}
}
