// Package metrics is the node's one Prometheus endpoint.
//
// A scrape gathers the node's own status, the machine's counters, and the metrics of PID 1 and of its children. The
// label "process" says which of these processes a metric comes from.
package metrics

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/procfs"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/process/childmetrics"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/volumebackup"
	"github.com/keelson-os/keelson/storage/smart"
)

// childTimeout keeps a process that hangs from taking the others' metrics with it.
const childTimeout = 5 * time.Second

// A Snapshot is what PID 1 knows of the node at the start of a scrape.
type Snapshot struct {
	Status   *nodev1.StatusResponse
	Services []graph.Status
	// Uploads is nil unless the node is the one that uploads backups.
	Uploads *backup.Uploads
	// Volumes is nil unless the node leads etcd.
	Volumes *volumebackup.Report
	// Disks has what the physical disks say of their health.
	Disks []smart.Report
	// Children are the processes to ask, and Slowdown stretches the wait for each.
	Children []string
	Slowdown int
}

// A scrape is one gathering of all metrics.
type scrape struct {
	Snapshot
	// proc is where procfs is mounted.
	proc     string
	askChild func(ctx context.Context, process string) ([]*dto.MetricFamily, error)
}

// Write writes all metrics as text. It leaves out what cannot be gathered, and fails only if it cannot write.
func Write(ctx context.Context, out io.Writer, snapshot Snapshot) error {
	return scrape{Snapshot: snapshot, proc: procfs.DefaultMountPoint, askChild: childmetrics.From}.write(ctx, out)
}

func (s scrape) write(ctx context.Context, out io.Writer) error {
	scraped := prometheus.NewGaugeVec(
		prometheus.GaugeOpts{Name: "keelson_process_scraped", Help: "Whether a process gave its metrics."},
		[]string{"process"},
	)
	node := prometheus.NewRegistry()
	node.MustRegister(nodeCollector{s.Snapshot}, hostCollector{status: s.Status, proc: s.proc}, scraped)

	help := map[string]string{}
	all := prometheus.Gatherers{node, ofProcess("init", ownMetrics(), help)}
	for _, child := range s.Children {
		attempt, cancel := context.WithTimeout(ctx, childTimeout*time.Duration(max(s.Slowdown, 1)))
		families, err := s.askChild(attempt, child)
		cancel()
		scraped.WithLabelValues(child).Set(oneIf(err == nil))
		all = append(all, ofProcess(child, families, help))
	}

	families, _ := all.Gather() // it drops only the metrics that are at fault
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(out, family); err != nil {
			return err
		}
	}
	return nil
}

// ownMetrics returns the same of PID 1 as every child gives of itself.
func ownMetrics() []*dto.MetricFamily {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	return childmetrics.Own(registry)
}

// ofProcess labels one process's metrics with its name.
//
// Two processes may describe one metric in different words, for which [prometheus.Gatherers] would drop the second's.
// So help collects the first text of each metric, and later ones are given that.
func ofProcess(name string, families []*dto.MetricFamily, help map[string]string) prometheus.Gatherer {
	for _, family := range families {
		if _, known := help[family.GetName()]; !known {
			help[family.GetName()] = family.GetHelp()
		}
		family.Help = new(help[family.GetName()])
		for _, metric := range family.GetMetric() {
			metric.Label = append(slices.Clip(metric.Label), &dto.LabelPair{Name: new("process"), Value: &name})
		}
	}
	return prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return families, nil })
}

// A sink is where a collector puts its metrics.
type sink chan<- prometheus.Metric

func (s sink) gauge(desc *prometheus.Desc, value float64, labels ...string) {
	s.put(desc, prometheus.GaugeValue, value, labels)
}

func (s sink) counter(desc *prometheus.Desc, value float64, labels ...string) {
	s.put(desc, prometheus.CounterValue, value, labels)
}

// put leaves out a metric whose label is not UTF-8, as the name of a link may be.
func (s sink) put(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
	if metric, err := prometheus.NewConstMetric(desc, kind, value, labels...); err == nil {
		s <- metric
	}
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
