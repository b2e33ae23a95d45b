// Package childmetrics passes the Prometheus metrics of PID 1's children to it.
package childmetrics

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/keelson-os/keelson/base/process"
)

// Own returns this process's metrics that have one of the prefixes, and a few of the Go runtime's. The prefixes are
// needed because all processes of one binary register each other's metrics.
func Own(gatherer prometheus.Gatherer, prefixes ...string) []*dto.MetricFamily {
	prefixes = slices.Concat(prefixes, []string{"go_goroutines", "go_memstats_heap_", "process_"})
	families, _ := gatherer.Gather() // what it could gather is still of use
	return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool {
		return !slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(family.GetName(), p) })
	})
}

// Offer returns what a child passes to [process.Main], so that PID 1 can fetch its [Own] metrics.
func Offer(gatherer prometheus.Gatherer, prefixes ...string) process.Metrics {
	return func() ([]byte, error) {
		var out bytes.Buffer
		for _, family := range Own(gatherer, prefixes...) {
			if _, err := protodelim.MarshalTo(&out, family); err != nil {
				return nil, err
			}
		}
		return out.Bytes(), nil
	}
}

// From returns what the named child offers.
func From(ctx context.Context, child string) ([]*dto.MetricFamily, error) {
	encoded, err := process.MetricsOf(ctx, child)
	if err != nil {
		return nil, err
	}
	return decode(encoded)
}

func decode(encoded []byte) ([]*dto.MetricFamily, error) {
	var families []*dto.MetricFamily
	unlimited := protodelim.UnmarshalOptions{MaxSize: -1}
	for in := bytes.NewReader(encoded); in.Len() > 0; {
		family := &dto.MetricFamily{}
		if err := unlimited.UnmarshalFrom(in, family); err != nil {
			return nil, err
		}
		families = append(families, family)
	}
	return families, nil
}
