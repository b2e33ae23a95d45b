package reserve

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/membership"
)

// A cgroup's weight is 100 unless it is set. That of all pods is about 40 for each core.
const initWeight, etcdWeight, systemIOWeight, weightPerCore = "200", "400", "500", 20

// The kernel shares a disk by weight only as far as it takes it to be saturated. The model is that of a fast disk, so
// nothing is held back until requests take a quarter of a second. The kernel then scales it, a hundredfold either way.
const (
	diskModel = "ctrl=user model=linear rbps=1000000000 rseqiops=40000 rrandiops=20000 wbps=1000000000 wseqiops=40000 wrandiops=20000"
	diskQoS   = "enable=1 ctrl=user rpct=95 rlat=250000 wpct=95 wlat=250000 min=1 max=10000"
)

// Service is the service "reserve". disk is the device that the system shares with pods.
func Service(disk string, data graph.Key, duties *graph.Value[membership.Duties]) graph.Service {
	return graph.Service{Name: "reserve", Needs: graph.Keys(data, duties), Run: func(ctx context.Context) error {
		var device unix.Stat_t
		machine, err := Measure()
		if err := errors.Join(err, unix.Stat(disk, &device)); err != nil {
			return err
		}
		system, number := machine.System(duties.Get(ctx).ControlPlane), fmt.Sprintf("%d:%d ", unix.Major(device.Rdev), unix.Minor(device.Rdev))
		const etcd = layout.SystemCgroup + "/consensus"
		if err := errors.Join(
			set(layout.SystemCgroup, "memory.min", strconv.FormatInt(system.Memory*3/4, 10)), // the rest is the kernel's
			set(layout.SystemCgroup, "cpu.weight", strconv.FormatInt(min(max(weightPerCore*machine.MilliCPU/1000, 100), 10000), 10)),
			set(layout.InitCgroup, "cpu.weight", initWeight), set(etcd, "cpu.weight", etcdWeight),
			set(layout.SystemCgroup, "io.weight", systemIOWeight), set(etcd, "io.weight", etcdWeight),
		); err != nil {
			return err
		}
		remark := fmt.Sprintf("%d MiB, %dm CPU, %d PIDs", system.Memory/mib, system.MilliCPU, system.PIDs)
		if err := errors.Join(set("/", "io.cost.model", number+diskModel), set("/", "io.cost.qos", number+diskQoS)); err != nil { // as for NVMe with several paths
			graph.Log(ctx).Warn(err.Error())
			remark += "; the kernel cannot share this disk by weight"
		}
		graph.Describe(ctx, remark)
		graph.Ready(ctx)
		return nil
	}}
}

func set(cgroup, file, value string) error {
	dir := filepath.Join(layout.Cgroups, cgroup)
	return errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, file), []byte(value), 0))
}
