package component

import (
	"context"

	k8slabels "k8s.io/apimachinery/pkg/labels"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/base/notify"
)

// DropManagedFields is an informer's transform that saves memory. Its signature is client-go's.
func DropManagedFields(object any) (any, error) {
	if o, ok := object.(metav1.Object); ok && o.GetManagedFields() != nil {
		o.SetManagedFields(nil)
	}
	return object, nil
}

// Informers returns a factory of informers for the objects that the selectors pick. An empty selector picks all.
func Informers(client kubernetes.Interface, labels, fields string) informers.SharedInformerFactory {
	narrow := func(o *metav1.ListOptions) { o.LabelSelector, o.FieldSelector = labels, fields }
	return informers.NewSharedInformerFactoryWithOptions(client, 0,
		informers.WithTransform(DropManagedFields), informers.WithTweakListOptions(narrow))
}

// Sync starts the informers that have been asked for, and reports whether they listed their objects before ctx ended.
func Sync(ctx context.Context, factories ...informers.SharedInformerFactory) bool {
	for _, factory := range factories {
		factory.Start(ctx.Done())
	}
	for _, factory := range factories {
		factory.WaitForCacheSync(ctx.Done())
	}
	return ctx.Err() == nil
}

// Changes returns a source that announces each change which one of the informers sees.
func Changes(sources ...cache.SharedIndexInformer) (notify.Source, error) {
	notifier := &notify.Notifier{}
	return notifier, NotifyOfChanges(notifier, sources...)
}

// NotifyOfChanges is [Changes] for informers that start later than the loop which reads them.
func NotifyOfChanges(notifier *notify.Notifier, sources ...cache.SharedIndexInformer) error {
	handler := cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { notifier.Notify() },
		UpdateFunc: func(_, _ any) { notifier.Notify() },
		DeleteFunc: func(any) { notifier.Notify() },
	}
	for _, source := range sources {
		if _, err := source.AddEventHandler(handler); err != nil {
			return err
		}
	}
	return nil
}

// A Lister reads an informer's cache.
type Lister[T metav1.Object] interface {
	List(k8slabels.Selector) ([]T, error)
}

// All returns every object in an informer's cache. Listing a cache cannot fail.
func All[T metav1.Object](lister Lister[T]) []T {
	all, _ := lister.List(k8slabels.Everything())
	return all
}
