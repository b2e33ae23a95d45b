package castore

import (
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/pki"
)

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	PKI *graph.Value[pki.PKI]
	// RS256Since is when the cluster began to sign tokens with RS256, or zero if it has not.
	RS256Since *graph.Value[time.Time]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		PKI:        graph.NewValue[pki.PKI]("the PKI"),
		RS256Since: graph.NewValue[time.Time]("the algorithm for tokens"),
	}
}
