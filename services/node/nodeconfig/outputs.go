package nodeconfig

import (
	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/uplink"
)

// Outputs are the parts of the assignment in force. Each is provided again only when it changes, so a change restarts
// only the services that need that part.
type Outputs struct {
	Applier    *graph.Value[*Applier]
	Network    *graph.Value[uplink.Plan]
	Kernel     *graph.Value[Kernel]
	Kubernetes *graph.Value[Kubernetes]
	Proxy      *graph.Value[Proxy]
	Names      *graph.Value[Names]
	DNS        *graph.Value[DNS]
	Time       *graph.Value[config.Time]
	Registries *graph.Value[Registries]
	Logs       *graph.Value[config.Logs]
	Metrics    *graph.Value[config.Metrics]
	Firewall   *graph.Value[Firewall]
	Disks      *graph.Value[[]config.Disk]
	EtcdDisk   *graph.Value[config.Disk]
	DiskKeys   *graph.Value[DiskKeys]
	Backups    *graph.Value[config.Backups]
	Quota      *graph.Value[Quota]
	Watchdog   *graph.Value[config.Watchdog]
	Trim       *graph.Value[bool]
}

// NewOutputs returns the values for one graph.
func NewOutputs() Outputs {
	return Outputs{
		Applier:    graph.NewValue[*Applier]("the settings"),
		Network:    graph.NewValue[uplink.Plan]("the network's plan"),
		Kernel:     graph.NewValue[Kernel]("the kernel's settings"),
		Kubernetes: graph.NewValue[Kubernetes]("Kubernetes' settings"),
		Proxy:      graph.NewValue[Proxy]("the HTTP proxy"),
		Names:      graph.NewValue[Names]("the apiserver's names"),
		DNS:        graph.NewValue[DNS]("cluster DNS's settings"),
		Time:       graph.NewValue[config.Time]("the time servers"),
		Registries: graph.NewValue[Registries]("the registries"),
		Logs:       graph.NewValue[config.Logs]("the log collectors"),
		Metrics:    graph.NewValue[config.Metrics]("the scrapers' token"),
		Firewall:   graph.NewValue[Firewall]("the operator's rules"),
		Disks:      graph.NewValue[[]config.Disk]("the disks for volumes"),
		EtcdDisk:   graph.NewValue[config.Disk]("the disk for etcd"),
		DiskKeys:   graph.NewValue[DiskKeys]("the boot info's settings"),
		Backups:    graph.NewValue[config.Backups]("the backups' schedule"),
		Quota:      graph.NewValue[Quota]("etcd's quota"),
		Watchdog:   graph.NewValue[config.Watchdog]("the watchdog's settings"),
		Trim:       graph.NewValue[bool]("whether to trim"),
	}
}

func (o Outputs) keys() []graph.Key {
	return graph.Keys(
		o.Applier, o.Network, o.Kernel, o.Kubernetes, o.Proxy, o.Names, o.DNS, o.Time, o.Registries,
		o.Logs, o.Metrics, o.Firewall, o.Disks, o.EtcdDisk, o.DiskKeys, o.Backups, o.Quota,
		o.Watchdog, o.Trim,
	)
}
