package nodeapi

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/api/metrics"
)

// Outputs are the values that this package's services provide to the graph.
type Outputs struct {
	Metrics *graph.Value[metrics.Source]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Metrics: graph.NewValue[metrics.Source]("the metrics"),
	}
}
