// Package runtime runs containerd, embedded in a child of PID 1, and manages its images.
//
// Shims leave the process that started them, so containers run on while it restarts.
package runtime

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/logs"
	"github.com/keelson-os/keelson/services/process"
)

// ProcessName is the name of the child.
const ProcessName = "runtime"

// A Socket is the path at which containerd and its CRI answer.
type Socket string

// The conversation with the child is one message each way.
type (
	begin struct{ CNI podnet.Ready }
	ready struct{}
)

// Containerd is the service "containerd".
type Containerd struct {
	Reaper *process.Reaper
	Logs   *logs.Store

	Drivers  *graph.Value[*modules.Index]
	Identity *graph.Value[*identity.Identity]
	Data     graph.Key
	// PodNetwork comes first because containerd ignores a CNI file that is moved into place later.
	PodNetwork *graph.Value[podnet.Ready]
	Socket     *graph.Value[Socket]
}

// Service returns the service.
func (c Containerd) Service() graph.Service {
	const grace = 10 * time.Second
	return graph.Service{
		Name: "containerd", Needs: graph.Keys(c.Drivers, c.Identity, c.Data, c.PodNetwork), Provides: graph.Keys(c.Socket), StopTimeout: grace + 5*time.Second,
		Run: func(ctx context.Context) error {
			if err := errors.Join(c.Drivers.Get(ctx).Load("overlay"), writeRegistries(layout.RegistryHosts, c.Identity.Get(ctx).Cluster.Registries)); err != nil {
				return err
			}
			child := process.Child[begin, ready]{Name: ProcessName, Log: "containerd", Path: layout.Init, Grace: grace, Talk: c.talk}
			return child.Supervise(ctx, c.Reaper, c.Logs)
		},
	}
}

func (c Containerd) talk(ctx context.Context, link *process.Link[begin, ready]) error {
	if err := link.Send(begin{c.PodNetwork.Get(ctx)}); err != nil {
		return err
	}
	for {
		if _, err := link.Receive(); err != nil {
			return err
		}
		c.Socket.Provide(ctx, layout.ContainerdSocket)
	}
}

// writeRegistries writes a hosts.toml for each registry. containerd reads them at each pull.
func writeRegistries(dir string, registries map[string]config.Registry) error {
	errs := []error{os.MkdirAll(dir, 0o755)}
	for host, registry := range registries {
		trust := ""
		if registry.Authorities != "" {
			path := filepath.Join(dir, host, "authorities.pem")
			trust = fmt.Sprintf("ca = %q\n", path)
			errs = append(errs, durable.WriteFile(path, []byte(registry.Authorities), 0o644))
		}
		text := []byte(trust)
		for _, mirror := range registry.Mirrors {
			text = fmt.Appendf(text, "[host.%q]\ncapabilities = [\"pull\", \"resolve\"]\n%s", mirror, trust)
		}
		errs = append(errs, durable.WriteFile(filepath.Join(dir, host, "hosts.toml"), text, 0o644))
	}
	return errors.Join(errs...)
}
