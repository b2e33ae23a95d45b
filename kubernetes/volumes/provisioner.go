package volumes

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

const (
	// diskParameter names a further disk in a class.
	diskParameter = "disk"
	// maxDisks keeps a node from having classes made without end.
	maxDisks = 64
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
	// seen is by volume.
	seen map[string]sighting
}

// NewProvisioner returns one that works until ctx ends.
func NewProvisioner(
	ctx context.Context, client kubernetes.Interface, factory informers.SharedInformerFactory,
) *Provisioner {
	core, classes := factory.Core().V1(), factory.Storage().V1().StorageClasses()
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return &Provisioner{
		Sources: []cache.SharedIndexInformer{
			core.Nodes().Informer(),
			core.PersistentVolumeClaims().Informer(),
			core.PersistentVolumes().Informer(),
			classes.Informer(),
		},
		client:  client,
		events:  events.NewRecorder(scheme.Scheme, corev1.EventSource{Component: localpv.Provisioner}),
		nodes:   core.Nodes().Lister(),
		claims:  core.PersistentVolumeClaims().Lister(),
		volumes: core.PersistentVolumes().Lister(),
		classes: classes.Lister(),
		seen:    map[string]sighting{},
	}
}

// A host is what a node says of itself. It could say any machine's ID, but it can write only the Node of its own name.
type host struct {
	machine string
	localpv.Report
}

// Write takes the next step for every class, claim and volume. Call it every minute or so, also when nothing changes.
func (p *Provisioner) Write(ctx context.Context) error {
	// A cache cannot fail.
	nodes, _ := p.nodes.List(labels.Everything())
	claims, _ := p.claims.List(labels.Everything())
	volumes, _ := p.volumes.List(labels.Everything())

	errs := []error{p.ensureClass(ctx, "")}
	hosts := map[string]host{}
	for _, node := range nodes {
		h := host{node.Status.NodeInfo.MachineID, localpv.ReportOf(node)}
		hosts[node.Name] = h
		for disk := range h.Room {
			if config.CheckName(disk) == nil && len(h.Room) <= maxDisks {
				errs = append(errs, p.ensureClass(ctx, disk))
			}
		}
	}
	p.forgetAllBut(volumes)
	for _, v := range volumes {
		if localpv.PlaceOf(v).Machine != "" && v.DeletionTimestamp == nil {
			errs = append(errs, p.tend(ctx, v.DeepCopy(), hosts))
		}
	}
	for _, claim := range claims {
		if waitsForVolume(claim) {
			errs = append(errs, p.provision(ctx, claim, hosts))
		}
	}
	return errors.Join(errs...)
}

func waitsForVolume(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil &&
		claim.Annotations[volume.AnnStorageProvisioner] == localpv.Provisioner &&
		claim.Annotations[volume.AnnSelectedNode] != ""
}

// ensureClass never changes one that exists, and takes no other's place as the default.
func (p *Provisioner) ensureClass(ctx context.Context, disk string) error {
	const isDefault = "storageclass.kubernetes.io/is-default-class"
	class := &storagev1.StorageClass{
		ObjectMeta:           metav1.ObjectMeta{Name: localpv.ClassName(disk)},
		Provisioner:          localpv.Provisioner,
		VolumeBindingMode:    new(storagev1.VolumeBindingWaitForFirstConsumer),
		AllowVolumeExpansion: new(true),
	}
	all, err := p.classes.List(labels.Everything())
	if err != nil || slices.ContainsFunc(all, func(c *storagev1.StorageClass) bool { return c.Name == class.Name }) {
		return err
	}
	hasTheMark := func(c *storagev1.StorageClass) bool { return c.Annotations[isDefault] == "true" }
	if disk != "" {
		class.Parameters = map[string]string{diskParameter: disk}
	} else if !slices.ContainsFunc(all, hasTheMark) {
		class.Annotations = map[string]string{isDefault: "true"}
	}
	_, err = p.client.StorageV1().StorageClasses().Create(ctx, class, metav1.CreateOptions{})
	return err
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

func (p *Provisioner) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim, hosts map[string]host) error {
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
	node := claim.Annotations[volume.AnnSelectedNode]
	h, known := hosts[node]
	if !known {
		return p.reschedule(ctx, claim, errors.New("there is no such node"))
	}
	if h.Room == nil {
		return nil // it is starting
	}
	place := localpv.Place{Node: node, Machine: h.machine, Disk: class.Parameters[diskParameter]}
	record := localpv.Record{
		Size:        sizeOf(claim.Spec.Resources.Requests),
		Class:       class.Name,
		AccessModes: claim.Spec.AccessModes,
		Policy:      *class.ReclaimPolicy,
	}
	inTheWay, err := p.findRoom(ctx, place, h.Report, name, claim)
	if errors.As(err, &lack{}) {
		return p.reschedule(ctx, claim, err)
	} else if err != nil {
		return err
	}
	v := localpv.New(name, place, record, claim)
	v.Spec.Capacity[corev1.ResourceStorage] = *claim.Spec.Resources.Requests.Storage() // in the claim's own unit
	_, err = p.client.CoreV1().PersistentVolumes().Create(ctx, v, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	} else if err != nil {
		return err
	}
	return p.makeWay(ctx, inTheWay, claim)
}

// reschedule has the scheduler choose again.
func (p *Provisioner) reschedule(ctx context.Context, claim *corev1.PersistentVolumeClaim, cause error) error {
	node := claim.Annotations[volume.AnnSelectedNode]
	p.events.Eventf(claim, corev1.EventTypeWarning, "ProvisioningFailed", "%s: %v", node, cause)
	claim = claim.DeepCopy()
	delete(claim.Annotations, volume.AnnSelectedNode)
	_, err := p.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{})
	return err
}
