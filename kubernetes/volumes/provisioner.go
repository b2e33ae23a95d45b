package volumes

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

const (
	// diskParameter names a further disk in a class.
	diskParameter = "disk"
	// maxDisks keeps a node from having classes made without end.
	maxDisks = 64
)

// A Provisioner is the active controller's part. Each write is decided from the present state.
type Provisioner struct {
	// Sources are the informers whose changes call for [Provisioner.Write].
	Sources []cache.SharedIndexInformer

	client  kubernetes.Interface
	events  record.EventRecorder
	nodes   listers.NodeLister
	claims  listers.PersistentVolumeClaimLister
	volumes listers.PersistentVolumeLister
	classes storagelisters.StorageClassLister
	// seen has an observation for each kept volume, by its name.
	seen map[string]observation
}

// NewProvisioner returns a provisioner that works until ctx ends.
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
		seen:    map[string]observation{},
	}
}

// A nodeReport is what a node says of itself. It could claim any machine's ID, but it can write only the Node of its
// own name.
type nodeReport struct {
	machine string
	localpv.Report
}

// Write takes the next step for every class, claim and volume. Call it every minute or so, also when nothing changes.
func (p *Provisioner) Write(ctx context.Context) error {
	nodes, claims, volumes := component.All(p.nodes), component.All(p.claims), component.All(p.volumes)

	errs := []error{p.ensureClass(ctx, "")}
	reports := map[string]nodeReport{}
	for _, node := range nodes {
		report := nodeReport{node.Status.NodeInfo.MachineID, localpv.ReportOf(node)}
		reports[node.Name] = report
		for disk := range report.Room {
			if config.CheckName(disk) == nil && len(report.Room) <= maxDisks {
				errs = append(errs, p.ensureClass(ctx, disk))
			}
		}
	}
	p.forgetAllBut(volumes)
	for _, v := range volumes {
		if localpv.PlaceOf(v).Machine != "" && v.DeletionTimestamp == nil {
			errs = append(errs, p.advance(ctx, v.DeepCopy(), reports))
		}
	}
	for _, claim := range claims {
		if waitsForVolume(claim) {
			errs = append(errs, p.provision(ctx, claim, reports))
		}
	}
	return errors.Join(errs...)
}

func waitsForVolume(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil &&
		claim.Annotations[volume.AnnStorageProvisioner] == localpv.Provisioner &&
		claim.Annotations[volume.AnnSelectedNode] != ""
}

// ensureClass makes the class of a disk. It never changes a class that exists, and makes the data partition's class the
// default only if there is no other default.
func (p *Provisioner) ensureClass(ctx context.Context, disk string) error {
	const isDefault = "storageclass.kubernetes.io/is-default-class"
	class := &storagev1.StorageClass{
		ObjectMeta:           metav1.ObjectMeta{Name: localpv.ClassName(disk)},
		Provisioner:          localpv.Provisioner,
		VolumeBindingMode:    new(storagev1.VolumeBindingWaitForFirstConsumer),
		AllowVolumeExpansion: new(true),
	}
	all := component.All(p.classes)
	if slices.ContainsFunc(all, func(c *storagev1.StorageClass) bool { return c.Name == class.Name }) {
		return nil
	}
	isTheDefault := func(c *storagev1.StorageClass) bool { return c.Annotations[isDefault] == "true" }
	if disk != "" {
		class.Parameters = map[string]string{diskParameter: disk}
	} else if !slices.ContainsFunc(all, isTheDefault) {
		class.Annotations = map[string]string{isDefault: "true"}
	}
	_, err := p.client.StorageV1().StorageClasses().Create(ctx, class, metav1.CreateOptions{})
	return err
}

// unsupported returns why a claim cannot have a local volume, or "".
func unsupported(s corev1.PersistentVolumeClaimSpec) string {
	switch {
	case s.VolumeMode != nil && *s.VolumeMode == corev1.PersistentVolumeBlock:
		return "a local volume is a directory, and cannot be a block device"
	case slices.Contains(s.AccessModes, corev1.ReadWriteMany) || slices.Contains(s.AccessModes, corev1.ReadOnlyMany):
		return "a local volume is on one node; use ReadWriteOnce or ReadWriteOncePod"
	case s.DataSource != nil || s.DataSourceRef != nil || s.Selector != nil:
		return "a local volume begins empty, and takes no dataSource or selector"
	}
	return ""
}

// provision writes the volume for a claim, on the node that the scheduler has chosen.
func (p *Provisioner) provision(
	ctx context.Context, claim *corev1.PersistentVolumeClaim, reports map[string]nodeReport,
) error {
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
	report, known := reports[node]
	if !known {
		return p.reschedule(ctx, claim, errors.New("there is no such node"))
	}
	if report.Room == nil {
		return nil // The node is starting, and has not reported yet.
	}
	place := localpv.Place{Node: node, Machine: report.machine, Disk: class.Parameters[diskParameter]}
	record := localpv.Record{
		Size:        sizeOf(claim.Spec.Resources.Requests),
		Class:       class.Name,
		AccessModes: claim.Spec.AccessModes,
		Policy:      *class.ReclaimPolicy,
	}
	toErase, err := p.findRoom(ctx, place, report.Report, name, claim)
	if errors.As(err, &noRoomError{}) {
		return p.reschedule(ctx, claim, err)
	}
	if err != nil {
		return err
	}
	v := localpv.New(name, place, record, claim)
	v.Spec.Capacity[corev1.ResourceStorage] = *claim.Spec.Resources.Requests.Storage() // in the claim's own unit
	_, err = p.client.CoreV1().PersistentVolumes().Create(ctx, v, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	if err != nil {
		return err
	}
	return p.makeWay(ctx, toErase, claim)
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
