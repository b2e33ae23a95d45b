package iscsi

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Offered *graph.Value[Offered]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Offered: graph.NewValue[Offered]("the iSCSI initiator"),
	}
}
