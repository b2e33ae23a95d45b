package logs

import "github.com/keelson-os/keelson/base/graph"

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Archive *graph.Value[Archive]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Archive: graph.NewValue[Archive]("the saved logs"),
	}
}
