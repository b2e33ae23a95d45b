package containerd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/storage/bolt"
	"github.com/keelson-os/keelson/storage/mounts"
)

// condemned is where containerd's directory lies while it is being discarded, so that a power cut cannot leave half of
// it in use.
const condemned = layout.ContainerdRoot + ".damaged"

// condemnIfDamaged looks at the databases only after a failure, which spares every boot the reading of them.
func (c Containerd) condemnIfDamaged(ctx context.Context) error {
	databases, _ := filepath.Glob(layout.ContainerdRoot + "/io.containerd.*/*.db") // the pattern is well formed
	damage := bolt.Examine(ctx, c.Reaper, databases...)
	if damage == "" {
		return nil
	}
	if err := atomicfile.Rename(layout.ContainerdRoot, condemned); err != nil {
		return fmt.Errorf("set aside its damaged database (%s): %w", damage, err)
	}
	const text = "its database is damaged, so all images and containers are discarded: "
	return reason.ContainerdDatabaseDamaged.New(text + damage)
}

// finishDiscarding leaves the node as a boot with no images would. The kubelet then starts every pod again.
func (c Containerd) finishDiscarding(ctx context.Context) error {
	_, err := os.Stat(condemned)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := c.endContainers(ctx); err != nil {
		return err
	}
	if err := podnet.ForgetPods(ctx, c.Reaper); err != nil {
		return err
	}
	for _, dir := range []string{layout.ContainerdState, layout.PodNamespaces, condemned} {
		if err := mounts.DetachUnder(dir); err != nil {
			return err
		}
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	return nil
}

func (c Containerd) endContainers(ctx context.Context) error {
	if c.InNamespaces {
		return killContainers(ctx)
	}
	if err := emptyCgroup(ctx, layout.PodsCgroup); err != nil {
		return err
	}
	return emptyCgroup(ctx, layout.RuntimeCgroup) // which holds the shims
}

// emptyCgroup kills all processes in and under a cgroup, and waits for their end.
func emptyCgroup(ctx context.Context, cgroup string) error {
	dir := layout.Cgroups + cgroup
	for range retry.Poll(ctx, 100*time.Millisecond) {
		events, err := os.ReadFile(dir + "/cgroup.events")
		if errors.Is(err, fs.ErrNotExist) || strings.Contains(string(events), "populated 0") {
			return nil
		}
		if err != nil {
			return err
		}
		if err := os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0); err != nil {
			return err
		}
	}
	return ctx.Err()
}
