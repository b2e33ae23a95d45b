package castore

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
)

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	PKI *graph.Value[pki.PKI]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		PKI: graph.NewValue[pki.PKI]("the PKI"),
	}
}
