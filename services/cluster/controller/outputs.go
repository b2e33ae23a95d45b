package controller

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	// Secrets is declined on a worker, so that all that needs it is off there.
	Secrets *graph.Value[*identity.ControllerSecrets]
	Store   *graph.Value[*membership.Store]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Secrets: graph.NewValue[*identity.ControllerSecrets]("the controller's secrets"),
		Store:   graph.NewValue[*membership.Store]("the membership in etcd"),
	}
}
