package peerapi

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Node *graph.Value[*Node]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Node: graph.NewValue[*Node]("calls to other nodes"),
	}
}
