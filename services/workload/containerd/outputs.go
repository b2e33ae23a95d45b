package containerd

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Socket *graph.Value[Socket]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Socket: graph.NewValue[Socket]("containerd"),
	}
}
