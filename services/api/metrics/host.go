package metrics

import (
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/procfs"
	"github.com/prometheus/procfs/blockdevice"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// sectorSize is the unit of /proc/diskstats, whatever the disk's own is.
const sectorSize = 512

// A hostCollector reports the machine's metrics under node_exporter's names, which dashboards know. It leaves out
// what cannot be read.
type hostCollector struct {
	status *nodev1.StatusResponse
	// proc is where procfs is mounted.
	proc string
}

// Describe describes nothing, which makes this an unchecked collector. It has a registry to itself for one scrape.
func (hostCollector) Describe(chan<- *prometheus.Desc) {}

func (c hostCollector) Collect(metrics chan<- prometheus.Metric) {
	out := sink(metrics)
	c.collectStatus(out)
	c.collectFilesystems(out)
	if proc, err := procfs.NewFS(c.proc); err == nil {
		collectProcessors(out, proc)
		collectLinks(out, proc)
	}
	if block, err := blockdevice.NewFS(c.proc, c.proc); err == nil { // nothing is read from /sys
		collectDisks(out, block)
	}
}

func (c hostCollector) collectStatus(out sink) {
	var (
		clock     = describe("node_time_seconds", "The node's clock.")
		load      = describe("node_load1", "The load average over a minute.")
		memory    = describe("node_memory_MemTotal_bytes", "All memory.")
		available = describe("node_memory_MemAvailable_bytes", "The memory that programs can still have.")
	)
	out.gauge(clock, float64(time.Now().UnixMilli())/1000)
	out.gauge(load, c.status.GetLoad())
	out.gauge(memory, float64(c.status.GetMemoryBytes()))
	out.gauge(available, float64(c.status.GetAvailableMemoryBytes()))
}

func (c hostCollector) collectFilesystems(out sink) {
	var (
		size     = describe("node_filesystem_size_bytes", "A filesystem's size.", "mountpoint")
		free     = describe("node_filesystem_avail_bytes", "A filesystem's free space.", "mountpoint")
		readOnly = describe("node_filesystem_readonly", "Whether a filesystem is read-only.", "mountpoint")
	)
	for _, mount := range c.status.GetFilesystems() {
		out.gauge(size, float64(mount.GetSizeBytes()), mount.GetPath())
		out.gauge(free, float64(mount.GetFreeBytes()), mount.GetPath())
		out.gauge(readOnly, oneIf(mount.GetReadOnly()), mount.GetPath())
	}
}

func collectProcessors(out sink, proc procfs.FS) {
	stat, err := proc.Stat()
	if err != nil {
		return
	}
	out.gauge(describe("node_boot_time_seconds", "When the kernel started."), float64(stat.BootTime))
	spent := describe("node_cpu_seconds_total", "The time that a processor spent in a mode.", "cpu", "mode")
	for number, cpu := range stat.CPU {
		modes := map[string]float64{
			"user":    cpu.User,
			"nice":    cpu.Nice,
			"system":  cpu.System,
			"idle":    cpu.Idle,
			"iowait":  cpu.Iowait,
			"irq":     cpu.IRQ,
			"softirq": cpu.SoftIRQ,
			"steal":   cpu.Steal,
		}
		for mode, seconds := range modes {
			out.counter(spent, seconds, strconv.FormatInt(number, 10), mode)
		}
	}
}

func collectLinks(out sink, proc procfs.FS) {
	links, _ := proc.NetDev()
	for name, link := range links {
		if strings.HasPrefix(name, "veth") { // these come and go with pods
			continue
		}
		counts := map[string]uint64{
			"receive_bytes":  link.RxBytes,
			"receive_errs":   link.RxErrors,
			"receive_drop":   link.RxDropped,
			"transmit_bytes": link.TxBytes,
			"transmit_errs":  link.TxErrors,
			"transmit_drop":  link.TxDropped,
		}
		for what, count := range counts {
			out.counter(describe("node_network_"+what+"_total", "A link's counter.", "device"), float64(count), name)
		}
	}
}

func collectDisks(out sink, block blockdevice.FS) {
	var (
		read    = describe("node_disk_read_bytes_total", "Bytes read from a disk.", "device")
		written = describe("node_disk_written_bytes_total", "Bytes written to a disk.", "device")
		busy    = describe("node_disk_io_time_seconds_total", "The time for which a disk was busy.", "device")
	)
	all, _ := block.ProcDiskstats()
	for _, disk := range all {
		if disk.ReadIOs+disk.WriteIOs == 0 {
			continue
		}
		out.counter(read, sectorSize*float64(disk.ReadSectors), disk.DeviceName)
		out.counter(written, sectorSize*float64(disk.WriteSectors), disk.DeviceName)
		out.counter(busy, float64(disk.IOsTotalTicks)/1000, disk.DeviceName)
	}
}
