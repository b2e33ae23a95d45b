package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/graph"
)

// A nodeCollector reports Keelson's own metrics, from a node's status.
type nodeCollector struct{ Snapshot }

// Describe describes nothing, which makes this an unchecked collector. It has a registry to itself for one scrape.
func (nodeCollector) Describe(chan<- *prometheus.Desc) {}

func (c nodeCollector) Collect(metrics chan<- prometheus.Metric) {
	out := sink(metrics)
	c.collectStatus(out)
	c.collectCertificates(out)
	c.collectUploads(out)
	c.collectVolumeBackups(out)
	c.collectServices(out)
	c.collectAddons(out)
	c.collectDiskHealth(out)

	problem := describe("keelson_problem", "A root cause of the node not being ready.", "reason", "service")
	warning := describe("keelson_warning", "How many of the node's warnings have a reason code.", "reason", "service")
	collectConditions(out, problem, c.Status.GetProblemDetails())
	collectConditions(out, warning, c.Status.GetWarningDetails())
}

func (c nodeCollector) collectStatus(out sink) {
	var (
		info     = describe("keelson_info", "The node's name and versions.", "node", "version", "kubernetes_version")
		ready    = describe("keelson_ready", "Whether all of the node's services work.")
		synced   = describe("keelson_clock_synchronised", "Whether the clock follows a time server.")
		revision = describe("keelson_config_revision", "The revision of the configuration that the node has kept.")
		backedUp = describe("keelson_backup_timestamp_seconds", "When the newest backup on the node's disk was taken.")
	)
	out.gauge(info, 1, c.Status.GetName(), c.Status.GetVersion(), c.Status.GetKubernetesVersion())
	out.gauge(ready, oneIf(c.Status.GetReady()))
	out.gauge(synced, oneIf(c.Status.GetClockSynchronised()))
	out.gauge(revision, float64(c.Status.GetRevision()))
	if taken := c.Status.GetLastBackup(); taken != nil {
		out.gauge(backedUp, float64(taken.GetSeconds()))
	}
}

func (c nodeCollector) collectCertificates(out sink) {
	if c.Status.GetCertificatesExpire() == nil {
		return
	}
	expiry := describe("keelson_certificate_expiry_timestamp_seconds",
		"When the first of the node's certificates for Kubernetes ends.")
	lifeLeft := describe("keelson_certificate_life_left_ratio",
		"How much of its life is left. It is renewed by two thirds.")
	issued, expires := c.Status.GetCertificatesIssued().AsTime(), c.Status.GetCertificatesExpire().AsTime()
	out.gauge(expiry, float64(expires.Unix()))
	out.gauge(lifeLeft, float64(time.Until(expires))/float64(expires.Sub(issued)))
}

func (c nodeCollector) collectUploads(out sink) {
	if c.Uploads == nil {
		return
	}
	failing := describe("keelson_backup_upload_failing", "Whether the last try to upload a backup failed.")
	stored := describe("keelson_backup_upload_timestamp_seconds", "When the last backup that it uploaded was taken.")
	out.gauge(failing, oneIf(c.Uploads.Failing))
	if taken := c.Uploads.Stored.Time; !taken.IsZero() {
		out.gauge(stored, float64(taken.Unix()))
	}
}

func (c nodeCollector) collectVolumeBackups(out sink) {
	if c.Volumes == nil {
		return
	}
	failing := describe("keelson_backup_volumes_failing",
		"Whether the last try to add volumes to a backup, or to delete old backups, failed as a whole.")
	whole := describe("keelson_backup_volumes_timestamp_seconds",
		"When the newest backup in the bucket that lacks no volume was taken.")
	missing := describe("keelson_backup_volume_missing",
		"A local volume that the newest scheduled backup lacks.", "claim", "volume", "node", "reason")
	out.gauge(failing, oneIf(c.Volumes.Err != nil))
	if !c.Volumes.Whole.IsZero() {
		out.gauge(whole, float64(c.Volumes.Whole.Unix()))
	}
	for _, v := range c.Volumes.Missing {
		out.gauge(missing, 1, v.ClaimName(), v.Name, v.Node, string(c.Volumes.Reason))
	}
	for _, v := range c.Volumes.Pending {
		out.gauge(missing, 1, v.ClaimName(), v.Name, v.Node, "Pending")
	}
}

func (c nodeCollector) collectServices(out sink) {
	up := describe("keelson_service_up", "Whether a service works.", "service")
	restarts := describe("keelson_service_restarts_total", "How often a service has been started again.", "service")
	for _, service := range c.Services {
		if service.State != graph.Off {
			out.gauge(up, oneIf(service.State.Good()), service.Name)
			out.counter(restarts, float64(service.Restarts), service.Name)
		}
	}
}

func (c nodeCollector) collectAddons(out sink) {
	applied := describe("keelson_addon_applied", "Whether an add-on is applied and available.", "addon")
	for _, addon := range c.Status.GetAddons() {
		out.gauge(applied, oneIf(addon.GetState() == "applied"), addon.GetName())
	}
}

// collectConditions counts them by their labels, since two warnings may have the same code.
func collectConditions(out sink, desc *prometheus.Desc, conditions []*nodev1.Condition) {
	type labels struct{ reason, service string }
	counts := map[labels]float64{}
	for _, condition := range conditions {
		counts[labels{reason: condition.GetReason(), service: condition.GetService()}]++
	}
	for key, count := range counts {
		out.gauge(desc, count, key.reason, key.service)
	}
}
