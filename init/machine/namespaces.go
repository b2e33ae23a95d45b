package machine

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/google/uuid"
	"github.com/moby/sys/userns"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/console"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/power"
	"github.com/keelson-os/keelson/storage/bootinfo"
	"github.com/keelson-os/keelson/storage/mounts"
	"github.com/keelson-os/keelson/storage/volume"
)

// inNamespaces returns a machine that shares its host's kernel. The driver of local clusters has put the root and
// the partitions together in the current directory, and made a tap device. The seed is the standard input, and the
// console the standard output.
func inNamespaces() (Machine, error) {
	if !userns.RunningInUserNS() {
		return Machine{}, errors.New("this program must not be run with the rights of the host's root")
	}
	encoded, err := io.ReadAll(io.LimitReader(os.Stdin, seed.MaxSize+1))
	if err != nil {
		return Machine{}, err
	}
	bootID := uuid.NewString()
	if err := mounts.EnterRoot(bootID); err != nil {
		return Machine{}, err
	}
	return Machine{
		InNamespaces: true,
		Reaper:       process.NewReaper(""),
		Console:      console.New(os.Stdout),
		BootID:       bootID,
		LinkType:     "tuntap",
		Clock:        clock.Host{},
		Seed: func(context.Context) ([]byte, error) {
			if len(encoded) == 0 {
				return nil, fs.ErrNotExist
			}
			return encoded, nil
		},
	}, nil
}

// namespaceServices have the names of those of real hardware. There are no drivers to load, and the partitions are
// directories that are mounted already.
func namespaceServices(v Outputs, button power.Switch) []graph.Service {
	ephemeral := graph.NewValue[mounts.Ephemeral]("ephemeral storage")
	return []graph.Service{
		mounts.Service(mounts.Scratch(), raiseFileLimit, ephemeral),
		given("devices", "Stands in for loading drivers, which are the host's", ephemeral, v.Devices, nil),
		button.SignalButton(),
		given(
			"nameplate",
			"Stands in for reading the boot info, which needs a disk",
			v.Devices,
			v.BootInfo,
			bootinfo.Info{},
		),
		given(
			"state",
			"Provides the directory that stands in for the state partition",
			v.Devices,
			v.State,
			volume.Mounted{},
		),
		{
			Name:        "data",
			Description: "Provides the directory that stands in for the data partition",
			Needs:       graph.Keys(v.Devices),
			Provides:    graph.Keys(v.Data),
			Run: func(ctx context.Context) error {
				for name, target := range dataLinks() {
					if err := os.Symlink(target, layout.Data+"/"+name); err != nil && !errors.Is(err, fs.ErrExist) {
						return err
					}
				}
				v.Data.Provide(ctx, volume.Mounted{})
				return nil
			},
		},
	}
}

func given[T any](name, description string, after graph.Key, out *graph.Value[T], content T) graph.Service {
	run := func(ctx context.Context) error {
		out.Provide(ctx, content)
		return nil
	}
	return graph.Service{
		Name:        name,
		Description: description,
		Needs:       graph.Keys(after),
		Provides:    graph.Keys(out),
		Run:         run,
	}
}

// raiseFileLimit gives every process on the node as many open files as the host allows.
func raiseFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = limit.Max
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
