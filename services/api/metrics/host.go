package metrics

import (
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/prometheus/procfs"
	"github.com/prometheus/procfs/blockdevice"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// addHost uses node_exporter's names, which dashboards know. It leaves out what cannot be read.
func (f families) addHost(status *nodev1.StatusResponse) {
	f.gauge("node_time_seconds", "The node's clock.", float64(time.Now().UnixMilli())/1000)
	f.gauge("node_load1", "The load average over a minute.", status.GetLoad())
	f.gauge("node_memory_MemTotal_bytes", "All memory.", float64(status.GetMemoryBytes()))
	f.gauge(
		"node_memory_MemAvailable_bytes",
		"The memory that programs can still have.",
		float64(status.GetAvailableMemoryBytes()),
	)
	for _, m := range status.GetFilesystems() {
		f.gauge(
			"node_filesystem_size_bytes",
			"A filesystem's size.",
			float64(m.GetSizeBytes()),
			"mountpoint",
			m.GetPath(),
		)
		f.gauge(
			"node_filesystem_avail_bytes",
			"A filesystem's free space.",
			float64(m.GetFreeBytes()),
			"mountpoint",
			m.GetPath(),
		)
		f.truth(
			"node_filesystem_readonly",
			"Whether a filesystem is read-only.",
			m.GetReadOnly(),
			"mountpoint",
			m.GetPath(),
		)
	}
	if proc, err := procfs.NewDefaultFS(); err == nil {
		f.addProcessors(proc)
		f.addLinks(proc)
	}
	if block, err := blockdevice.NewFS("/proc", "/proc"); err == nil { // nothing is read from /sys
		disks, _ := block.ProcDiskstats()
		for _, d := range disks {
			if d.ReadIOs+d.WriteIOs > 0 {
				f.counter(
					"node_disk_read_bytes_total",
					"Bytes read from a disk.",
					512*float64(d.ReadSectors),
					"device",
					d.DeviceName,
				)
				f.counter(
					"node_disk_written_bytes_total",
					"Bytes written to a disk.",
					512*float64(d.WriteSectors),
					"device",
					d.DeviceName,
				)
				f.counter(
					"node_disk_io_time_seconds_total",
					"The time for which a disk was busy.",
					float64(d.IOsTotalTicks)/1000,
					"device",
					d.DeviceName,
				)
			}
		}
	}
}

func (f families) addProcessors(proc procfs.FS) {
	stat, err := proc.Stat()
	if err != nil {
		return
	}
	f.gauge("node_boot_time_seconds", "When the kernel started.", float64(stat.BootTime))
	for number, c := range stat.CPU {
		for mode, seconds := range map[string]float64{"user": c.User, "nice": c.Nice, "system": c.System, "idle": c.Idle, "iowait": c.Iowait, "irq": c.IRQ, "softirq": c.SoftIRQ, "steal": c.Steal} {
			f.counter(
				"node_cpu_seconds_total",
				"The time that a processor spent in a mode.",
				seconds,
				"cpu",
				strconv.FormatInt(number, 10),
				"mode",
				mode,
			)
		}
	}
}

func (f families) addLinks(proc procfs.FS) {
	links, _ := proc.NetDev()
	for name, l := range links {
		if strings.HasPrefix(name, "veth") || !utf8.ValidString(name) { // the first come and go with pods
			continue
		}
		for what, count := range map[string]uint64{"receive_bytes": l.RxBytes, "transmit_bytes": l.TxBytes, "receive_errs": l.RxErrors, "transmit_errs": l.TxErrors, "receive_drop": l.RxDropped, "transmit_drop": l.TxDropped} {
			f.counter("node_network_"+what+"_total", "A link's counter.", float64(count), "device", name)
		}
	}
}
