// Package metrics is the node's one Prometheus endpoint.
package metrics

import (
	"context"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/process/childmetrics"
)

// childTimeout keeps a process that hangs from taking the others' metrics with it.
const childTimeout = 5 * time.Second

// A Snapshot is what PID 1 knows of the node.
type Snapshot struct {
	Status   *nodev1.StatusResponse
	Services []graph.Status
	// Children are the processes to ask, and Slowdown stretches the wait for each.
	Children []string
	Slowdown int
}

// families are by their names.
type families map[string]*dto.MetricFamily

// add takes each label as a name and a value.
func (f families) add(kind dto.MetricType, name, help string, value float64, labels ...string) {
	if f[name] == nil {
		f[name] = &dto.MetricFamily{Name: &name, Help: &help, Type: &kind}
	}
	m := &dto.Metric{Gauge: &dto.Gauge{Value: &value}}
	if kind == dto.MetricType_COUNTER {
		m = &dto.Metric{Counter: &dto.Counter{Value: &value}}
	}
	for pair := range slices.Chunk(labels, 2) {
		m.Label = append(m.Label, &dto.LabelPair{Name: &pair[0], Value: &pair[1]})
	}
	f[name].Metric = append(f[name].Metric, m)
}

func (f families) gauge(name, help string, value float64, labels ...string) {
	f.add(dto.MetricType_GAUGE, name, help, value, labels...)
}

func (f families) counter(name, help string, value float64, labels ...string) {
	f.add(dto.MetricType_COUNTER, name, help, value, labels...)
}

func (f families) truth(name, help string, holds bool, labels ...string) {
	f.gauge(name, help, map[bool]float64{true: 1}[holds], labels...)
}

func (f families) merge(process string, more []*dto.MetricFamily) {
	for _, family := range more {
		for _, m := range family.GetMetric() {
			m.Label = append(slices.Clip(m.Label), &dto.LabelPair{Name: new("process"), Value: &process})
		}
		if known := f[family.GetName()]; known == nil {
			f[family.GetName()] = family
		} else if known.GetType() == family.GetType() {
			known.Metric = append(known.Metric, family.GetMetric()...)
		}
	}
}

func (f families) addNode(s Snapshot) {
	status := s.Status
	f.gauge(
		"keelson_info",
		"The node's name and versions.",
		1,
		"node",
		status.GetName(),
		"version",
		status.GetVersion(),
		"kubernetes_version",
		status.GetKubernetesVersion(),
	)
	f.truth("keelson_ready", "Whether all of the node's services work.", status.GetReady())
	f.truth("keelson_clock_synchronised", "Whether the clock follows a time server.", status.GetClockSynchronised())
	f.gauge(
		"keelson_config_revision",
		"The revision of the configuration that the node has kept.",
		float64(status.GetRevision()),
	)
	if end := status.GetCertificatesExpire(); end != nil {
		f.gauge(
			"keelson_certificate_expiry_timestamp_seconds",
			"When the first of the node's certificates for Kubernetes ends.",
			float64(end.GetSeconds()),
		)
		f.gauge(
			"keelson_certificate_life_left_ratio",
			"How much of its life is left. It is renewed by two thirds.",
			float64(time.Until(end.AsTime()))/float64(end.AsTime().Sub(status.GetCertificatesIssued().AsTime())),
		)
	}
	if taken := status.GetLastBackup(); taken != nil {
		f.gauge(
			"keelson_backup_timestamp_seconds",
			"When the newest backup on the node's disk was taken.",
			float64(taken.GetSeconds()),
		)
	}
	for _, a := range status.GetAddons() {
		f.truth(
			"keelson_addon_applied",
			"Whether an add-on is applied and available.",
			a.GetState() == "applied",
			"addon",
			a.GetName(),
		)
	}
	for _, service := range s.Services {
		if service.State != graph.Off {
			f.truth("keelson_service_up", "Whether a service works.", service.State.Good(), "service", service.Name)
			f.counter(
				"keelson_service_restarts_total",
				"How often a service has been started again.",
				float64(service.Restarts),
				"service",
				service.Name,
			)
		}
	}
}

// Write writes all metrics as text.
func Write(ctx context.Context, out io.Writer, s Snapshot) error {
	f := families{}
	f.addNode(s)
	f.addHost(s.Status)
	f.merge("init", childmetrics.Own(prometheus.DefaultGatherer))
	for _, child := range s.Children {
		attempt, cancel := context.WithTimeout(ctx, childTimeout*time.Duration(max(s.Slowdown, 1)))
		more, err := childmetrics.From(attempt, child)
		cancel()
		f.merge(child, more)
		f.truth("keelson_process_scraped", "Whether a process gave its metrics.", err == nil, "process", child)
	}
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if _, err := expfmt.MetricFamilyToText(out, f[name]); err != nil {
			return err
		}
	}
	return nil
}
