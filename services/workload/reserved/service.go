package reserved

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// A cgroup's weight is 100 unless it is set. That of all pods is about 40 for each core.
const (
	initWeight     = "200"
	etcdWeight     = "400"
	systemIOWeight = "500"
	weightPerCore  = 20
)

// The kernel shares a disk by weight only as far as it takes it to be saturated. The model is that of a fast disk, so
// nothing is held back until requests take a quarter of a second. The kernel then scales it, a hundredfold either way.
const (
	diskModel = "ctrl=user model=linear rbps=1000000000 rseqiops=40000 rrandiops=20000 " +
		"wbps=1000000000 wseqiops=40000 wrandiops=20000"
	diskQoS = "enable=1 ctrl=user rpct=95 rlat=250000 wpct=95 wlat=250000 min=1 max=10000"
)

// Service returns the service "reserve". disks returns the devices that the system shares with pods.
func Service(disks func() []string, data graph.Key, roles *graph.Value[membership.Roles]) graph.Service {
	return graph.Service{
		Name:        "reserve",
		Description: "Reserves memory, CPU and disk time for the system",
		Reason:      reason.ReservationFailed,
		Needs:       graph.Keys(data, roles),
		Run:         func(ctx context.Context) error { return run(ctx, disks(), roles.Get(ctx).ControlPlane) },
	}
}

func run(ctx context.Context, disks []string, controller bool) error {
	machine, err := Measure()
	if err != nil {
		return err
	}
	system := machine.System(controller)
	if err := set(shares(machine, system)); err != nil {
		return err
	}
	remark := fmt.Sprintf("%d MiB, %dm CPU, %d PIDs", system.Memory/mib, system.MilliCPU, system.PIDs)
	if err := shareByWeight(disks); err != nil { // The kernel refuses some disks, such as NVMe with several paths.
		graph.Log(ctx).Warn(err.Error())
		remark += "; the kernel cannot share this disk by weight"
	}
	graph.Describe(ctx, remark)
	graph.Ready(ctx)
	return nil
}

func shareByWeight(disks []string) error {
	var settings []setting
	for _, disk := range disks {
		var device unix.Stat_t
		if err := unix.Stat(disk, &device); err != nil {
			return fmt.Errorf("find the device %s: %w", disk, err)
		}
		number := fmt.Sprintf("%d:%d ", unix.Major(device.Rdev), unix.Minor(device.Rdev))
		settings = append(settings,
			setting{"/", "io.cost.model", number + diskModel}, setting{"/", "io.cost.qos", number + diskQoS})
	}
	return set(settings)
}

// shares returns the settings of the system's cgroups.
func shares(machine, system Resources) []setting {
	const etcd = layout.SystemCgroup + "/consensus"
	protectedMemory := system.Memory * 3 / 4 // The rest is the kernel's.
	cpuWeight := min(max(weightPerCore*machine.MilliCPU/1000, 100), 10000)
	return []setting{
		{layout.SystemCgroup, "memory.min", strconv.FormatInt(protectedMemory, 10)},
		{layout.SystemCgroup, "cpu.weight", strconv.FormatInt(cpuWeight, 10)},
		{layout.InitCgroup, "cpu.weight", initWeight},
		{etcd, "cpu.weight", etcdWeight},
		{layout.SystemCgroup, "io.weight", systemIOWeight},
		{etcd, "io.weight", etcdWeight},
	}
}

type setting struct{ cgroup, file, value string }

// set writes the settings in order, and stops at the first that fails.
func set(settings []setting) error {
	for _, s := range settings {
		dir := filepath.Join(layout.Cgroups, s.cgroup)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, s.file), []byte(s.value), 0); err != nil {
			return err
		}
	}
	return nil
}
