package volumecapture

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// localVolumes is where, in a pod's directory, the kubelet mounts each local volume under its name. It does so
	// before it starts any of the pod's containers, and removes them after the last has ended.
	localVolumes = "volumes/kubernetes.io~local-volume"
	// These annotations of a container's spec are containerd's.
	podUIDAnnotation       = "io.kubernetes.cri.sandbox-uid"
	podNameAnnotation      = "io.kubernetes.cri.sandbox-name"
	podNamespaceAnnotation = "io.kubernetes.cri.sandbox-namespace"
	// exiting is the kernel's PF_EXITING, a flag of a process that has begun to end.
	exiting = 4
)

// A container is one of a pod's, or its sandbox.
type container struct {
	// bundle is its directory, which containerd makes before any of its processes, and removes after them.
	bundle string
	// pod is NAMESPACE/NAME.
	pod, podUID string
	cgroup      string
}

// runsOutside reports whether the container's first process lives, and is not among those that are paused. It may have
// lost its shim, or have left its cgroup.
func (c container) runsOutside(paused []int) bool {
	written, _ := os.ReadFile(filepath.Join(c.bundle, "init.pid")) // There is none until it has been started.
	pid, err := strconv.Atoi(strings.TrimSpace(string(written)))
	if err != nil || slices.Contains(paused, pid) {
		return false
	}
	stat, err := statOf(pid)
	return err == nil && stat.Flags&exiting == 0
}

// A podFinder tells which pods use which volumes. It is not safe for concurrent use.
type podFinder struct {
	// pods is the kubelet's directory of them, and bundles is containerd's of their containers.
	pods, bundles string
	// known has the containers that were there at the last look, by bundle.
	known map[string]container
}

// volumes returns the names of each pod's local volumes, by the pod's UID.
func (f *podFinder) volumes() (map[string][]string, error) {
	uids, err := namesIn(f.pods)
	if err != nil {
		return nil, fmt.Errorf("list the pods: %w", err)
	}
	byPod := map[string][]string{}
	for _, uid := range uids {
		names, err := namesIn(filepath.Join(f.pods, uid, localVolumes))
		if err != nil {
			return nil, fmt.Errorf("list a pod's volumes: %w", err)
		}
		if len(names) > 0 {
			byPod[uid] = names
		}
	}
	return byPod, nil
}

// containers returns those of all pods.
func (f *podFinder) containers() ([]container, error) {
	ids, err := namesIn(f.bundles)
	if err != nil {
		return nil, fmt.Errorf("list the containers: %w", err)
	}
	var all []container
	present := map[string]container{}
	for _, id := range ids {
		bundle := filepath.Join(f.bundles, id)
		c, known := f.known[bundle]
		if !known {
			c, err = readBundle(bundle)
			if errors.Is(err, errNoSpec) {
				continue
			}
			if err != nil {
				return nil, err
			}
		}
		present[bundle] = c
		all = append(all, c)
	}
	f.known = present
	return all, nil
}

// errNoSpec is for a bundle that is being made or removed, and so has no process.
var errNoSpec = errors.New("the container has no spec")

func readBundle(bundle string) (container, error) {
	encoded, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	if isAbsent(err) {
		return container{}, errNoSpec
	}
	if err != nil {
		return container{}, fmt.Errorf("read a container's spec: %w", err)
	}
	var spec struct {
		Annotations map[string]string
		Linux       struct{ CgroupsPath string }
	}
	if json.Unmarshal(encoded, &spec) != nil { // containerd writes it in place
		return container{}, errNoSpec
	}
	return container{
		bundle: bundle,
		pod:    spec.Annotations[podNamespaceAnnotation] + "/" + spec.Annotations[podNameAnnotation],
		podUID: spec.Annotations[podUIDAnnotation],
		cgroup: spec.Linux.CgroupsPath,
	}, nil
}

// namesIn lists a directory. One that is not there is empty.
func namesIn(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if isAbsent(err) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// isAbsent also covers a cgroup or a process that has gone while its file was open.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ENODEV) ||
		errors.Is(err, unix.ESRCH)
}

// groupOf returns the first of some volumes, and all of the others that are tied to it through pods.
func groupOf(volumes []string, byPod map[string][]string) []string {
	group := []string{volumes[0]}
	for i := 0; i < len(group); i++ {
		for _, used := range byPod {
			if !slices.Contains(used, group[i]) {
				continue
			}
			for _, name := range used {
				if slices.Contains(volumes, name) && !slices.Contains(group, name) {
					group = append(group, name)
				}
			}
		}
	}
	slices.Sort(group)
	return group
}
