package volumes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

const (
	// lookEvery is how soon a disk that PID 1 has mounted is offered.
	lookEvery = 15 * time.Second
	// watchSpaceEvery takes its place while there are volumes that could give way. The kubelet looks every 10 seconds.
	watchSpaceEvery = time.Second
)

// Service returns the service "volumes", which makes this node's directories match its PersistentVolumes.
func Service(config kubelink.Config, api *graph.Value[component.APIServer]) graph.Service {
	return graph.Service{
		Name:    kubelink.Volumes,
		Reason:  reason.VolumeServiceFailed,
		Watches: graph.Keys(api),
		Run: func(ctx context.Context) error {
			n, err := newNode(config)
			if err != nil {
				return err
			}
			if _, err := api.Wait(ctx); err != nil {
				return err
			}
			// A volume that cannot be made must not keep the node from being ready.
			graph.Ready(ctx)
			return n.run(ctx, func(remark string) { graph.Describe(ctx, remark) })
		},
	}
}

func newNode(config kubelink.Config) (node, error) {
	reader, err := component.Client(config, kubecerts.Network)
	if err != nil {
		return node{}, err
	}
	self, err := component.Client(config, kubecerts.Kubelet)
	if err != nil {
		return node{}, err
	}
	machine, err := os.ReadFile(layout.MachineID)
	if err != nil {
		return node{}, err
	}
	if err := os.MkdirAll(layout.Volumes, 0o700); err != nil {
		return node{}, err
	}
	return node{
		name:        config.NodeName,
		machine:     strings.TrimSpace(string(machine)),
		reader:      reader,
		self:        self,
		directories: &directories{disks: disksOf(config), kubelet: config.Kubelet},
	}, nil
}

// A node joins a machine's directories to Kubernetes. It reads PersistentVolumes as reader, and writes its own Node as
// self.
type node struct {
	name, machine string
	reader, self  kubernetes.Interface
	directories   *directories
}

func (n node) run(ctx context.Context, describe func(remark string)) error {
	ofVolumes := component.Informers(n.reader, localpv.MachineLabel+"="+n.machine, "")
	ofKept := component.Informers(n.reader, localpv.KeptLabel+"="+n.machine, "")
	ofNode := component.Informers(n.self, "", "metadata.name="+n.name)
	volumes, kept := ofVolumes.Core().V1().PersistentVolumes(), ofKept.Core().V1().PersistentVolumes()
	nodes := ofNode.Core().V1().Nodes()
	changes, err := component.Changes(volumes.Informer(), kept.Informer(), nodes.Informer())
	if err != nil {
		return err
	}
	if !component.Sync(ctx, ofVolumes, ofKept, ofNode) {
		return nil
	}
	sync := func(ctx context.Context) (reconcile.Next, error) {
		own := n.own(component.All(volumes.Lister()), component.All(kept.Lister()))
		report, syncErr := n.directories.sync(own)
		publishErr := n.publish(ctx, nodes.Lister(), report)
		describe(remark(errors.Join(syncErr, publishErr)))
		if slices.ContainsFunc(own, localpv.IsKept) {
			return reconcile.Within(watchSpaceEvery), nil
		}
		return reconcile.Within(lookEvery), nil
	}
	return reconcile.Loop{Inputs: reconcile.On(changes), Step: sync}.Run(ctx)
}

// own returns this node's volumes, from the caches of the two labels. If both have a volume, the first is right,
// unless the second knows that it is to be erased.
func (n node) own(usual, kept []*corev1.PersistentVolume) []*corev1.PersistentVolume {
	byName := map[string]*corev1.PersistentVolume{}
	for _, v := range slices.Concat(usual, kept) {
		place := localpv.PlaceOf(v)
		if place.Node != n.name || place.Machine != n.machine {
			continue
		}
		if byName[v.Name] == nil || localpv.ToBeErased(v) {
			byName[v.Name] = v
		}
	}
	return slices.SortedFunc(maps.Values(byName), localpv.OldestFirst)
}

func (n node) publish(ctx context.Context, nodes listers.NodeLister, report localpv.Report) error {
	text, err := localpv.ReportFormat.Encode(report)
	if err != nil {
		return err
	}
	known, _ := nodes.Get(n.name) // the kubelet may not have registered it yet
	if known == nil || known.Annotations[localpv.ReportAnnotation] == string(text) {
		return nil
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{
		"metadata": {Annotations: map[string]string{localpv.ReportAnnotation: string(text)}},
	})
	if err != nil {
		return err
	}
	_, err = n.self.CoreV1().Nodes().Patch(ctx, n.name, types.MergePatchType, patch, metav1.PatchOptions{})
	if err != nil {
		return fmt.Errorf("report the volumes: %w", err)
	}
	return nil
}

func remark(err error) string {
	if err == nil {
		return ""
	}
	return strings.ReplaceAll(err.Error(), "\n", "; ")
}
