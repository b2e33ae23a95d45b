// Package hotplug loads the driver of every device, also of those plugged in later.
package hotplug

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/kernel/modules"
	"github.com/keelson-os/keelson/kernel/netlinkfeed"
)

// kernelEvents is the group on which the kernel announces devices.
const kernelEvents = 1

// Service is the service "devices". It provides the module index once the
// devices that were there at boot have their drivers.
func Service(ephemeral graph.Key, out *graph.Value[*modules.Index]) graph.Service {
	return graph.Service{
		Name:     "devices",
		Needs:    graph.Keys(ephemeral),
		Provides: graph.Keys(out),
		Run: func(ctx context.Context) error {
			index, err := modules.Running(layout.Modules)
			if err != nil {
				return err
			}
			// Subscribe first, so that no device falls between the scan and the feed.
			feed, err := netlinkfeed.Open(ctx, unix.NETLINK_KOBJECT_UEVENT, kernelEvents)
			if err != nil {
				return err
			}
			load := func(aliases ...string) {
				if err := index.Load(aliases...); err != nil {
					graph.Log(ctx).Warn(err.Error()) // one bad driver must not hold up the node
				}
			}
			load(modules.Present()...)
			namePorts()
			out.Provide(ctx, index)
			for {
				event, err := feed.Next()
				switch {
				case errors.Is(err, netlinkfeed.ErrOverrun):
					load(modules.Present()...)
				case err != nil:
					return err
				case bytes.Contains(event, []byte("\x00SUBSYSTEM=virtio-ports\x00")):
					namePorts()
				case bytes.HasPrefix(event, []byte("add@")):
					if _, rest, ok := bytes.Cut(event, []byte("\x00MODALIAS=")); ok {
						load(unix.ByteSliceToString(rest))
					}
				}
			}
		},
	}
}

// namePorts links a hypervisor's serial ports under the names by which guest agents look for them.
func namePorts() {
	const dir = "/dev/virtio-ports"
	files, _ := filepath.Glob("/sys/class/virtio-ports/*/name")
	for _, file := range files {
		if name, _ := os.ReadFile(file); len(name) > 1 && os.MkdirAll(dir, 0o755) == nil {
			_ = os.Symlink(
				"../"+filepath.Base(filepath.Dir(file)),
				filepath.Join(dir, filepath.Base(string(bytes.TrimSpace(name)))),
			) // it may be there
		}
	}
}
