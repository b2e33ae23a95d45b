package containerd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	tasks "github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/containerd/v2/pkg/protobuf/types"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
)

// namespacesConfiguration goes on from the last table of [Configuration], on a node in namespaces.
// Such a node cannot load an AppArmor profile or lower an OOM score, and all its containers would share one user's
// quota of 200 keyrings.
const namespacesConfiguration = `
disable_apparmor = true
restrict_oom_score_adj = true
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.sandboxer = "podsandbox"
containerd.runtimes.runc.options.NoNewKeyring = true
`

// maxTasks is how many processes and threads one user of a node in namespaces may have before its containers can
// start no more. It stands in for the pids cgroup, so that no pod can use up the host's.
const maxTasks = 4096

// unlimitedTasks run without cgroups, which a node in namespaces may not make.
type unlimitedTasks struct{ confinedTasks }

func (u unlimitedTasks) Create(ctx context.Context, id string, options tasks.CreateOpts) (tasks.Task, error) {
	var own unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &own); err != nil {
		return nil, err
	}
	if err := editSpec(&options, func(spec *specs.Spec) {
		withoutCgroups(spec, min(maxTasks, own.Max))
		keepReadOnly(spec)
	}); err != nil {
		return nil, err
	}
	return u.confinedTasks.Create(ctx, id, options)
}

// withoutCgroups leaves a spec with which runc, in a user namespace, goes on when it cannot make a cgroup.
func withoutCgroups(spec *specs.Spec, taskLimit uint64) {
	if spec.Linux != nil {
		spec.Linux.CgroupsPath, spec.Linux.Resources = "", nil
	}
	spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m specs.Mount) bool { return m.Type == "cgroup" })
	if spec.Process != nil {
		limit := specs.POSIXRlimit{Type: "RLIMIT_NPROC", Soft: taskLimit, Hard: taskLimit}
		replaced := func(l specs.POSIXRlimit) bool { return l.Type == limit.Type }
		spec.Process.Rlimits = append(slices.DeleteFunc(spec.Process.Rlimits, replaced), limit)
	}
}

// keepReadOnly lets a container mount a path of the root without saying that it is read-only, as it can on a machine.
// runc would try to make the mount writable, which the kernel forbids here. Mounts below the path stay as they are.
func keepReadOnly(spec *specs.Spec) {
	for _, m := range spec.Mounts {
		if i := slices.Index(m.Options, "rw"); i >= 0 && m.Type == "bind" && isReadOnly(m.Source) {
			m.Options[i] = "ro"
		}
	}
}

func isReadOnly(path string) bool {
	var filesystem unix.Statfs_t
	return unix.Statfs(path, &filesystem) == nil && filesystem.Flags&unix.ST_RDONLY != 0
}

func (u unlimitedTasks) Get(ctx context.Context, id string) (tasks.Task, error) {
	task, err := u.TaskManager.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	return unlimitedTask{task}, nil
}

func (u unlimitedTasks) Tasks(ctx context.Context, all bool) ([]tasks.Task, error) {
	found, err := u.TaskManager.Tasks(ctx, all)
	for i, task := range found {
		found[i] = unlimitedTask{task}
	}
	return found, err
}

type unlimitedTask struct{ tasks.Task }

// Update has no limits to change.
func (unlimitedTask) Update(context.Context, *types.Any, map[string]string) error { return nil }

// Stats has none to give. The shim would report those of the host's cgroup that the whole node is in.
func (unlimitedTask) Stats(context.Context) (*types.Any, error) {
	return nil, fmt.Errorf("a node in namespaces has no cgroups: %w", errdefs.ErrNotFound)
}

// Kill also ends what runc cannot find without a cgroup: the other processes of a container that shares
// the node's PID namespace. They are known by their root, so one that has changed its root is missed.
func (u unlimitedTask) Kill(ctx context.Context, signal uint32, all bool) error {
	killErr := u.Task.Kill(ctx, signal, all)
	if !all || unix.Signal(signal) != unix.SIGKILL {
		return killErr
	}
	bundle := filepath.Join(layout.ContainerdState, plugins.RuntimePluginV2.String()+".task", u.Namespace(), u.ID())
	root, err := os.Stat(filepath.Join(bundle, "rootfs"))
	if errors.Is(err, os.ErrNotExist) {
		return killErr
	}
	if err != nil {
		return err
	}
	err = killEach(ctx, func(p procfs.Proc) bool {
		theirs, err := os.Stat(fmt.Sprintf("/proc/%d/root", p.PID)) // one that has ended has none
		return err == nil && os.SameFile(theirs, root)
	})
	if err != nil {
		return fmt.Errorf("kill what is left of the container %s: %w", u.ID(), err)
	}
	return killErr
}

// killContainers kills all shims and containers where no cgroup holds them, and waits for their end.
// A container's processes are those with a mount namespace of their own.
func killContainers(ctx context.Context) error {
	own, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return err
	}
	return killEach(ctx, func(p procfs.Proc) bool {
		// Neither can be read of a process that has ended.
		namespace, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", p.PID))
		program, _ := p.Executable()
		return err == nil && (namespace != own || program == filepath.Join(layout.Bin, "containerd-shim-runc-v2"))
	})
}

// killEach kills the processes that match, until there is none.
func killEach(ctx context.Context, matches func(procfs.Proc) bool) error {
	for range retry.Poll(ctx, 100*time.Millisecond) {
		all, err := procfs.AllProcs()
		if err != nil {
			return err
		}
		found := false
		for _, p := range all {
			if !matches(p) {
				continue
			}
			found = true
			if err := unix.Kill(p.PID, unix.SIGKILL); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
		if !found {
			return nil
		}
	}
	return ctx.Err()
}
