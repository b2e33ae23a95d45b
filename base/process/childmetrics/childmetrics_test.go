package childmetrics

import (
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
)

func TestAChildOffersOnlyItsOwnMetricsAndTheRuntimes(t *testing.T) {
	registry := prometheus.NewRegistry()
	for _, name := range []string{"etcd_keys", "containerd_tasks", "go_goroutines", "go_threads"} {
		registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: name}))
	}
	encoded, err := Offer(registry, "etcd_")()
	if err != nil {
		t.Fatal(err)
	}
	families, err := decode(encoded)
	var names []string
	for _, family := range families {
		names = append(names, family.GetName())
	}
	if err != nil || !slices.Equal(names, []string{"etcd_keys", "go_goroutines"}) {
		t.Errorf("it offers %v; error: %v", names, err)
	}
	if _, err := decode(encoded[:len(encoded)-1]); err == nil {
		t.Error("metrics that were cut short were accepted")
	}
}
