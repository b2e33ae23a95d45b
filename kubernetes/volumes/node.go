package volumes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/link"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/credentials"
	"github.com/keelson-os/keelson/services/graph"
	"github.com/keelson-os/keelson/storage/quota"
)

// lookEvery is how soon a disk that PID 1 has mounted is offered.
const lookEvery = 15 * time.Second

// Service is the service "volumes", which keeps this node's folders.
func Service(config link.Config, api *graph.Value[component.APIServer]) graph.Service {
	return graph.Service{Name: link.Volumes, Watches: graph.Keys(api), Run: func(ctx context.Context) error {
		reader, err1 := component.Client(config, credentials.Network)
		self, err2 := component.Client(config, credentials.Kubelet)
		machine, err3 := os.ReadFile(layout.MachineID)
		if err := errors.Join(err1, err2, err3, os.MkdirAll(layout.Volumes, 0o700)); err != nil {
			return err
		}
		ofVolumes, ofNode := component.Informers(reader, machineLabel+"="+strings.TrimSpace(string(machine)), ""), component.Informers(self, "", "metadata.name="+config.NodeName)
		volumes, nodes := ofVolumes.Core().V1().PersistentVolumes(), ofNode.Core().V1().Nodes()
		changed, err := component.Changes(volumes.Informer(), nodes.Informer())
		if err != nil {
			return err
		}
		if _, err := api.Wait(ctx); err != nil {
			return err
		}
		// Neither a volume that cannot be made, nor controllers of a release without volumes, may keep the node from being ready.
		graph.Ready(ctx)
		if !component.Sync(ctx, ofVolumes, ofNode) {
			return nil
		}
		for done := (report{}); ctx.Err() == nil; {
			all, _ := volumes.Lister().List(labels.Everything()) // a cache cannot fail
			var failures error
			done, failures = keepFolders(all, done)
			text, err := reportFormat.Encode(done)
			if node, missing := nodes.Lister().Get(config.NodeName); err == nil && missing == nil && node.Annotations[reportAnnotation] != string(text) {
				patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, reportAnnotation, text)
				_, err = self.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			}
			graph.Describe(ctx, remark(errors.Join(failures, err)))
			select {
			case <-changed:
			case <-time.After(lookEvery):
			case <-ctx.Done():
			}
		}
		return nil
	}}
}

func remark(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}

// room leaves a fifth of the data partition to images and logs.
func room() map[string]int64 {
	found := map[string]int64{}
	names := []string{""}
	further, _ := os.ReadDir(layout.FurtherDisks) // there may be none
	for _, entry := range further {
		names = append(names, entry.Name())
	}
	for _, disk := range names {
		var fs unix.Statfs_t
		if unix.Statfs(folder(disk), &fs) == nil {
			found[disk] = int64(fs.Blocks) * fs.Bsize / 100 * map[bool]int64{true: 80, false: 98}[disk == ""]
		}
	}
	return found
}

// keepFolders does what the last report does not show as done.
func keepFolders(all []*corev1.PersistentVolume, last report) (now report, failures error) {
	now = report{room(), map[string]int64{}}
	for _, v := range all {
		disk, size := v.Annotations[diskAnnotation], sizeOf(v.Spec.Capacity)
		path := filepath.Join(folder(disk), v.Name)
		if metav1.HasAnnotation(v.ObjectMeta, deleteAnnotation) {
			size = deleted
		}
		var err error
		switch _, mounted := now.Room[disk]; {
		case !mounted:
			err = fmt.Errorf("its disk %q is not mounted", disk)
		case last.Sizes[v.Name] == size:
		case size == deleted:
			err = os.RemoveAll(path)
		case metav1.HasAnnotation(v.ObjectMeta, madeAnnotation):
			err = quota.Limit(path, size)
		default:
			err = quota.Folder(path, size)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("the volume %s: %w", v.Name, err))
		} else {
			now.Sizes[v.Name] = size
		}
	}
	return now, failures
}
