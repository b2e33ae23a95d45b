// Package hotplug loads the driver of every device, at boot and whenever one is plugged in later. udev starts much
// later, and only describes block devices.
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

// Service returns the service "devices". It provides the module index once the devices that were there at boot have
// their drivers, but for graphics, sensors and the like.
func Service(ephemeral graph.Key, out *graph.Value[*modules.Index]) graph.Service {
	return graph.Service{
		Name:        "devices",
		Description: "Loads the driver of each device, also of those plugged in later",
		Needs:       graph.Keys(ephemeral),
		Provides:    graph.Keys(out),
		Run:         func(ctx context.Context) error { return run(ctx, out) },
	}
}

func run(ctx context.Context, out *graph.Value[*modules.Index]) error {
	index, err := modules.Running(layout.Modules)
	if err != nil {
		return err
	}
	// Subscribe first, so that no device falls between the scan and the feed.
	feed, err := netlinkfeed.Open(ctx, unix.NETLINK_KOBJECT_UEVENT, kernelEvents)
	if err != nil {
		return err
	}
	load(ctx, index, modules.Present()...)
	linkVirtioPorts("/")
	if err := index.MakeStaticNodes("/dev"); err != nil {
		graph.Log(ctx).Warn(err.Error()) // only some pods need them
	}
	out.Provide(ctx, index)
	for {
		event, err := feed.Next()
		switch {
		case errors.Is(err, netlinkfeed.ErrOverrun):
			load(ctx, index, modules.Present()...)
		case err != nil:
			return err
		case isVirtioPort(event):
			linkVirtioPorts("/")
		default:
			if alias, ok := addedAlias(event); ok {
				load(ctx, index, alias)
			}
		}
	}
}

// load only logs a failure, since one bad driver must not hold up the node. Nor must a slow one that no service needs.
// Nothing waits for those, also at a shutdown, since the kernel does not let a caller interrupt them.
func load(ctx context.Context, index *modules.Index, aliases ...string) {
	insert := func(names []string) {
		if err := index.Load(names...); err != nil {
			graph.Log(ctx).Warn(err.Error())
		}
	}
	urgent, later := index.ByUrgency(aliases...)
	insert(urgent)
	go insert(later)
}

// addedAlias returns the module alias of the device that an event adds. An event is "ACTION@PATH" and then KEY=VALUE
// pairs, each ended by a zero byte.
func addedAlias(event []byte) (alias string, ok bool) {
	if !bytes.HasPrefix(event, []byte("add@")) {
		return "", false
	}
	_, rest, ok := bytes.Cut(event, []byte("\x00MODALIAS="))
	return unix.ByteSliceToString(rest), ok
}

func isVirtioPort(event []byte) bool {
	return bytes.Contains(event, []byte("\x00SUBSYSTEM=virtio-ports\x00"))
}

// linkVirtioPorts links a hypervisor's serial ports under the names by which guest agents look for them.
func linkVirtioPorts(root string) {
	dir := filepath.Join(root, "dev/virtio-ports")
	files, _ := filepath.Glob(filepath.Join(root, "sys/class/virtio-ports/*/name")) // the pattern is valid
	for _, file := range files {
		name, _ := os.ReadFile(file)
		if len(name) <= 1 { // the hypervisor has not named it yet
			continue
		}
		if err := os.MkdirAll(dir, 0o755); err != nil {
			continue
		}
		device := filepath.Base(filepath.Dir(file))
		link := filepath.Join(dir, filepath.Base(string(bytes.TrimSpace(name))))
		_ = os.Symlink("../"+device, link) // it may be there already
	}
}
