package metrics

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/types/known/timestamppb"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func scrapeText(t *testing.T, s scrape) string {
	t.Helper()
	s.proc = cmp.Or(s.proc, t.TempDir())
	var out strings.Builder
	if err := s.write(t.Context(), &out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func wantLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains("\n"+text, "\n"+line+"\n") {
			t.Errorf("there is no line %s in\n%s", line, text)
		}
	}
}

func wantNone(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("there is %s in\n%s", part, text)
		}
	}
}

func TestTheStatusBecomesMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now() // 2000-01-01, and it stands still
		status := &nodev1.StatusResponse{
			Name:                 "a",
			Version:              "1.0.0",
			KubernetesVersion:    "v1.37.0",
			ClockSynchronised:    true,
			Revision:             7,
			Load:                 0.5,
			MemoryBytes:          100,
			AvailableMemoryBytes: 40,
			CertificatesIssued:   timestamppb.New(now.Add(-3 * time.Hour)),
			CertificatesExpire:   timestamppb.New(now.Add(time.Hour)),
			LastBackup:           timestamppb.New(time.Unix(1000, 0)),
			Addons:               []*nodev1.Addon{{Name: "web", State: "applied"}, {Name: "db", State: "waiting"}},
			Filesystems:          []*nodev1.Mount{{Path: "/var", SizeBytes: 10, FreeBytes: 3, ReadOnly: true}},
		}
		uploads := &backup.Uploads{Failing: true, Stored: backupfile.Entry{Time: time.Unix(900, 0)}}
		text := scrapeText(t, scrape{Snapshot: Snapshot{Status: status, Uploads: uploads, Services: []graph.Status{
			{Name: "dns", State: graph.Running, Restarts: 2},
			{Name: "kubelet", State: graph.Failed},
			{Name: "consensus", State: graph.Off},
		}}})
		wantLines(t, text,
			`keelson_info{kubernetes_version="v1.37.0",node="a",version="1.0.0"} 1`,
			`keelson_ready 0`,
			`keelson_clock_synchronised 1`,
			`keelson_config_revision 7`,
			`keelson_certificate_expiry_timestamp_seconds 9.466884e+08`,
			`keelson_certificate_life_left_ratio 0.25`,
			`keelson_backup_timestamp_seconds 1000`,
			`keelson_backup_upload_failing 1`,
			`keelson_backup_upload_timestamp_seconds 900`,
			`keelson_addon_applied{addon="web"} 1`,
			`keelson_addon_applied{addon="db"} 0`,
			`keelson_service_up{service="dns"} 1`,
			`keelson_service_up{service="kubelet"} 0`,
			`# TYPE keelson_service_restarts_total counter`,
			`keelson_service_restarts_total{service="dns"} 2`,
			`node_time_seconds 9.466848e+08`,
			`node_load1 0.5`,
			`node_memory_MemTotal_bytes 100`,
			`node_memory_MemAvailable_bytes 40`,
			`node_filesystem_size_bytes{mountpoint="/var"} 10`,
			`node_filesystem_avail_bytes{mountpoint="/var"} 3`,
			`node_filesystem_readonly{mountpoint="/var"} 1`,
		)
		wantNone(t, text, `service="consensus"`)
	})
}

func TestWhatANodeLacksIsLeftOut(t *testing.T) {
	text := scrapeText(t, scrape{})
	wantLines(t, text, "keelson_ready 0")
	wantNone(t, text, "keelson_certificate", "keelson_backup", "keelson_problem", "keelson_warning", "node_cpu")
}

func TestProblemsAndWarningsAreCountedByTheirCodes(t *testing.T) {
	text := scrapeText(t, scrape{Snapshot: Snapshot{Status: &nodev1.StatusResponse{
		ProblemDetails: []*nodev1.Condition{{Reason: "NoLink", Service: "network"}},
		WarningDetails: []*nodev1.Condition{{Reason: "ControllerDisconnected"}, {Reason: "ControllerDisconnected"}},
	}}})
	wantLines(t, text,
		`keelson_problem{reason="NoLink",service="network"} 1`,
		`keelson_warning{reason="ControllerDisconnected",service=""} 2`,
	)
}

func TestTheMachinesCountersHaveNodeExportersNames(t *testing.T) {
	proc := t.TempDir()
	for name, content := range map[string]string{
		"stat": "cpu0 100 200 300 400 500 600 700 800 0 0\nbtime 1234\n",
		"net/dev": "header\nheader\n" +
			"eth0: 1 0 2 3 0 0 0 0 4 0 5 6 0 0 0 0\n" +
			"veth1: 1 0 2 3 0 0 0 0 4 0 5 6 0 0 0 0\n" +
			"odd\xff: 1 0 2 3 0 0 0 0 4 0 5 6 0 0 0 0\n",
		"diskstats": "8 0 sda 1 0 2 0 1 0 4 0 0 1500 0\n7 0 loop0 0 0 0 0 0 0 0 0 0 0 0\n",
	} {
		if err := atomicfile.WriteFile(filepath.Join(proc, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	text := scrapeText(t, scrape{proc: proc})
	wantLines(t, text,
		`node_boot_time_seconds 1234`,
		`node_cpu_seconds_total{cpu="0",mode="user"} 1`,
		`node_cpu_seconds_total{cpu="0",mode="steal"} 8`,
		`node_network_receive_bytes_total{device="eth0"} 1`,
		`node_network_receive_errs_total{device="eth0"} 2`,
		`node_network_receive_drop_total{device="eth0"} 3`,
		`node_network_transmit_bytes_total{device="eth0"} 4`,
		`node_network_transmit_errs_total{device="eth0"} 5`,
		`node_network_transmit_drop_total{device="eth0"} 6`,
		`node_disk_read_bytes_total{device="sda"} 1024`,
		`node_disk_written_bytes_total{device="sda"} 2048`,
		`node_disk_io_time_seconds_total{device="sda"} 1.5`,
	)
	wantNone(t, text, "veth1", `"odd`, "loop0")
}

func TestAChildThatHangsOrWordsItsHelpOtherwiseCostsNoOtherMetrics(t *testing.T) {
	askChild := func(ctx context.Context, process string) ([]*dto.MetricFamily, error) {
		if process == "hung" {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "shared", Help: process}, []string{"zone"})
		gauge.WithLabelValues("z").Set(3)
		registry := prometheus.NewRegistry()
		registry.MustRegister(gauge)
		return registry.Gather()
	}
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		snapshot := Snapshot{Children: []string{"first", "hung", "last"}, Slowdown: 2}
		text := scrapeText(t, scrape{Snapshot: snapshot, askChild: askChild})
		wantLines(t, text,
			`shared{process="first",zone="z"} 3`,
			`shared{process="last",zone="z"} 3`,
			`keelson_process_scraped{process="first"} 1`,
			`keelson_process_scraped{process="hung"} 0`,
		)
		if waited := time.Since(start); waited != 2*childTimeout {
			t.Errorf("the scrape waited for %s", waited)
		}
	})
}

func TestPID1ReportsItsOwnRuntime(t *testing.T) {
	text := scrapeText(t, scrape{})
	for _, name := range []string{"go_goroutines", "go_memstats_heap_alloc_bytes", "process_resident_memory_bytes"} {
		if !strings.Contains(text, "\n"+name+`{process="init"} `) {
			t.Errorf("there is no %s in\n%s", name, text)
		}
	}
}
