package volumes

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	listers "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/component-helpers/storage/volume"
)

// A Provisioner is the lead controller's part. Each write is decided from the present state.
type Provisioner struct {
	// Sources are the informers whose changes call for [Provisioner.Write].
	Sources []cache.SharedIndexInformer

	client  kubernetes.Interface
	events  record.EventRecorder
	nodes   listers.NodeLister
	claims  listers.PersistentVolumeClaimLister
	volumes listers.PersistentVolumeLister
	classes storagelisters.StorageClassLister
}

// NewProvisioner returns one that works until ctx ends.
func NewProvisioner(ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory) *Provisioner {
	core, classes, events := factory.Core().V1(), factory.Storage().V1().StorageClasses(), record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return &Provisioner{
		[]cache.SharedIndexInformer{core.Nodes().Informer(), core.PersistentVolumeClaims().Informer(), core.PersistentVolumes().Informer(), classes.Informer()},
		client, events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: provisioner}),
		core.Nodes().Lister(), core.PersistentVolumeClaims().Lister(), core.PersistentVolumes().Lister(), classes.Lister(),
	}
}

// Write takes the next step for every class, claim and volume.
func (p *Provisioner) Write(ctx context.Context) error {
	nodes, err1 := p.nodes.List(labels.Everything())
	claims, err2 := p.claims.List(labels.Everything())
	volumes, err3 := p.volumes.List(labels.Everything())
	errs, reports := []error{err1, err2, err3, p.ensureClass(ctx, "")}, map[string]report{}
	for _, node := range nodes {
		r, _ := reportFormat.Decode([]byte(node.Annotations[reportAnnotation])) // one that has none offers no room
		reports[node.Status.NodeInfo.MachineID] = r
		for disk := range r.Room {
			if config.CheckName(disk) == nil && len(r.Room) <= maxDisks {
				errs = append(errs, p.ensureClass(ctx, disk))
			}
		}
	}
	for _, claim := range claims {
		if claim.Spec.VolumeName == "" && claim.Annotations[volume.AnnStorageProvisioner] == provisioner && claim.Annotations[volume.AnnSelectedNode] != "" && claim.DeletionTimestamp == nil {
			errs = append(errs, p.provision(ctx, claim, reports))
		}
	}
	for _, v := range volumes {
		if machine := v.Labels[machineLabel]; machine != "" {
			errs = append(errs, p.tend(ctx, v, reports[machine]))
		}
	}
	return errors.Join(errs...)
}

// maxDisks keeps a node from having classes made without end.
const maxDisks = 64

// ensureClass never changes one that exists, and takes no other's place as the default.
func (p *Provisioner) ensureClass(ctx context.Context, disk string) error {
	const isDefault = "storageclass.kubernetes.io/is-default-class"
	class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: className}, Provisioner: provisioner,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true)}
	all, err := p.classes.List(labels.Everything())
	if disk != "" {
		class.Name, class.Parameters = className+"-"+disk, map[string]string{diskParameter: disk}
	} else if !slices.ContainsFunc(all, func(c *storagev1.StorageClass) bool { return c.Annotations[isDefault] == "true" }) {
		class.Annotations = map[string]string{isDefault: "true"}
	}
	if err == nil && !slices.ContainsFunc(all, func(c *storagev1.StorageClass) bool { return c.Name == class.Name }) {
		_, err = p.client.StorageV1().StorageClasses().Create(ctx, class, metav1.CreateOptions{})
	}
	return err
}

// A lack is a reason for a claim to wait, or to go elsewhere.
type lack struct{ error }

// checkRoom asks the apiserver, since the cache may not have the volume that was made a moment ago. That named except does not count.
func (p *Provisioner) checkRoom(ctx context.Context, machine string, r report, disk, except string, size int64) error {
	free, there := r.Room[disk]
	if !there {
		return lack{fmt.Errorf("the node has no disk %q", disk)}
	}
	others, err := p.client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{LabelSelector: machineLabel + "=" + machine})
	if err != nil {
		return err
	}
	for _, v := range others.Items {
		if v.Name != except && v.Annotations[diskAnnotation] == disk {
			free -= sizeOf(v.Spec.Capacity)
		}
	}
	if size > free {
		return lack{fmt.Errorf("the node has room for %s", resource.NewQuantity(max(free, 0)>>20<<20, resource.BinarySI))}
	}
	return nil
}

func unsupported(s corev1.PersistentVolumeClaimSpec) string {
	switch {
	case s.VolumeMode != nil && *s.VolumeMode == corev1.PersistentVolumeBlock:
		return "a local volume is a folder, and cannot be a block device"
	case slices.Contains(s.AccessModes, corev1.ReadWriteMany) || slices.Contains(s.AccessModes, corev1.ReadOnlyMany):
		return "a local volume is on one node; use ReadWriteOnce or ReadWriteOncePod"
	case s.DataSource != nil || s.DataSourceRef != nil || s.Selector != nil:
		return "a local volume begins empty, and takes no dataSource or selector"
	}
	return ""
}

func (p *Provisioner) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim, reports map[string]report) error {
	name := "pvc-" + string(claim.UID)
	if _, err := p.volumes.Get(name); err == nil {
		return nil
	}
	if reason := unsupported(claim.Spec); reason != "" {
		p.events.Event(claim, corev1.EventTypeWarning, "ProvisioningFailed", reason)
		return nil
	}
	class, err := p.classes.Get(volume.GetPersistentVolumeClaimClass(claim))
	if err != nil {
		return err
	}
	node, err := p.nodes.Get(claim.Annotations[volume.AnnSelectedNode])
	if err != nil {
		return p.reschedule(ctx, claim, err)
	}
	machine, disk := node.Status.NodeInfo.MachineID, class.Parameters[diskParameter]
	if reports[machine].Room == nil {
		return nil // it is starting
	}
	if err := p.checkRoom(ctx, machine, reports[machine], disk, name, sizeOf(claim.Spec.Resources.Requests)); errors.As(err, &lack{}) {
		return p.reschedule(ctx, claim, err)
	} else if err != nil {
		return err
	}
	_, err = p.client.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{machineLabel: machine},
			Annotations: map[string]string{volume.AnnDynamicallyProvisioned: provisioner, diskAnnotation: disk}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()}, AccessModes: claim.Spec.AccessModes,
			StorageClassName: class.Name, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			ClaimRef:               &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: filepath.Join(folder(disk), name)}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Name}}}}}}},
		}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// reschedule has the scheduler choose again.
func (p *Provisioner) reschedule(ctx context.Context, claim *corev1.PersistentVolumeClaim, cause error) error {
	p.events.Eventf(claim, corev1.EventTypeWarning, "ProvisioningFailed", "%s: %v", claim.Annotations[volume.AnnSelectedNode], cause)
	claim = claim.DeepCopy()
	delete(claim.Annotations, volume.AnnSelectedNode)
	_, err := p.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
	return err
}

// tend deletes a volume that is released, and grows one whose claim has. The claim shows the new size once the node has set it.
func (p *Provisioner) tend(ctx context.Context, v *corev1.PersistentVolume, r report) (err error) {
	volumes := p.client.CoreV1().PersistentVolumes()
	v = v.DeepCopy()
	mark := func(annotation string) error {
		metav1.SetMetaDataAnnotation(&v.ObjectMeta, annotation, "true")
		_, err := volumes.Update(ctx, v, metav1.UpdateOptions{})
		return err
	}
	switch {
	case v.DeletionTimestamp != nil:
		return nil
	case r.Sizes[v.Name] == deleted && metav1.HasAnnotation(v.ObjectMeta, deleteAnnotation):
		return volumes.Delete(ctx, v.Name, *metav1.NewRVDeletionPrecondition(v.ResourceVersion))
	case v.Status.Phase == corev1.VolumeReleased && v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete && !metav1.HasAnnotation(v.ObjectMeta, deleteAnnotation):
		return mark(deleteAnnotation)
	case r.Sizes[v.Name] > 0 && !metav1.HasAnnotation(v.ObjectMeta, madeAnnotation):
		return mark(madeAnnotation)
	case v.Status.Phase != corev1.VolumeBound || v.Spec.ClaimRef == nil:
		return nil
	}
	claim, _ := p.claims.PersistentVolumeClaims(v.Spec.ClaimRef.Namespace).Get(v.Spec.ClaimRef.Name) // it may just have been deleted
	if claim == nil || claim.UID != v.Spec.ClaimRef.UID || claim.Status.Phase != corev1.ClaimBound {
		return nil
	}
	switch has, wanted := sizeOf(v.Spec.Capacity), sizeOf(claim.Spec.Resources.Requests); {
	case r.Sizes[v.Name] == has && sizeOf(claim.Status.Capacity) < has:
		claim = claim.DeepCopy()
		claim.Status.Capacity = v.Spec.Capacity
		_, err = p.client.CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	case wanted > has:
		if err = p.checkRoom(ctx, v.Labels[machineLabel], r, v.Annotations[diskAnnotation], v.Name, wanted); errors.As(err, &lack{}) {
			p.events.Event(claim, corev1.EventTypeWarning, "VolumeResizeFailed", err.Error())
			return nil
		} else if err == nil {
			v.Spec.Capacity[corev1.ResourceStorage] = *claim.Spec.Resources.Requests.Storage()
			_, err = volumes.Update(ctx, v, metav1.UpdateOptions{})
		}
	}
	return err
}
