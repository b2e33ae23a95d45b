package apiserver

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	etcdkubernetes "go.etcd.io/etcd/client/v3/kubernetes"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/etcd3"
	etcdfeature "k8s.io/apiserver/pkg/storage/feature"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/cache"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
)

// sharedEtcd stores every resource through one connection. Upstream opens one
// for each of some sixty, each with its handshake, buffers and keep-alives.
type sharedEtcd struct {
	client    *clientv3.Client
	compactor etcd3.Compactor
	defaults  defaultObjects
}

// dialEtcd returns once etcd answers. An external one may be away, and upstream would then end the process.
func dialEtcd(ctx context.Context, config storagebackend.Config) (*sharedEtcd, error) {
	t := config.Transport
	files := transport.TLSInfo{CertFile: t.CertFile, KeyFile: t.KeyFile, TrustedCAFile: t.TrustedCAFile}
	tlsConfig, err := files.ClientConfig()
	if err != nil {
		return nil, err
	}
	// The client lasts as long as the process, since requests are still being finished when ctx ends.
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            t.ServerList,
		TLS:                  tlsConfig,
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    30 * time.Second,
		DialKeepAliveTimeout: 10 * time.Second,
	})
	if err != nil {
		return nil, err
	}
	_, err = graph.Persist(ctx, func() (struct{}, error) { return struct{}{}, probe(ctx, client, config) })
	if err != nil {
		return nil, err
	}
	etcdfeature.DefaultFeatureSupportChecker.CheckClient(ctx, client, storage.RequestWatchProgress)
	return &sharedEtcd{
		client:    client,
		compactor: etcd3.StartCompactorPerEndpoint(client, config.CompactionInterval),
		defaults:  bootstrapObjects(),
	}, nil
}

func probe(ctx context.Context, client *clientv3.Client, config storagebackend.Config) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if _, err := client.Get(ctx, config.Prefix); err != nil {
		servers := strings.Join(config.Transport.ServerList, ", ")
		return reason.APIServerEtcdUnreachable.Wrap(fmt.Errorf("etcd at %s does not answer: %w", servers, err))
	}
	return nil
}

// adopt makes a server's resources use the connection.
func (e *sharedEtcd) adopt(getter *generic.RESTOptionsGetter) { *getter = optionsGetter{*getter, e} }

type optionsGetter struct {
	upstream generic.RESTOptionsGetter
	etcd     *sharedEtcd
}

func (g optionsGetter) GetRESTOptions(
	resource schema.GroupResource,
	example runtime.Object,
) (generic.RESTOptions, error) {
	options, err := g.upstream.GetRESTOptions(resource, example)
	// Only its choice of a decorator tells whether upstream would give this resource a watch cache.
	cached := reflect.ValueOf(options.Decorator).Pointer() != reflect.ValueOf(generic.UndecoratedStorage).Pointer()
	options.Decorator = func(
		c *storagebackend.ConfigForResource,
		prefix string,
		key func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object,
		attributes storage.AttrFunc,
		triggers storage.IndexerFuncs,
		indexers *cache.Indexers,
	) (storage.Interface, factory.DestroyFunc, error) {
		raw, destroy, err := g.etcd.store(c, prefix, newObject, newList)
		if err != nil || !cached {
			return raw, destroy, err
		}
		if err := g.etcd.defaults.storeIfEmpty(raw, resource, prefix, key, newList()); err != nil {
			destroy()
			return nil, nil, err
		}
		return withCache(destroy, cacher.Config{
			Storage:             raw,
			Versioner:           storage.APIObjectVersioner{},
			Codec:               c.Codec,
			GroupResource:       c.GroupResource,
			EventsHistoryWindow: c.EventsHistoryWindow,
			ResourcePrefix:      prefix,
			KeyFunc:             key,
			NewFunc:             newObject,
			NewListFunc:         newList,
			GetAttrsFunc:        attributes,
			IndexerFuncs:        triggers,
			Indexers:            indexers,
		})
	}
	return options, err
}

// store stands in for upstream's newETCD3Storage.
func (e *sharedEtcd) store(
	c *storagebackend.ConfigForResource,
	prefix string,
	newObject, newList func() runtime.Object,
) (storage.Interface, factory.DestroyFunc, error) {
	// Each resource keeps its own watch streams, since etcd reports progress by stream.
	own := &etcdkubernetes.Client{Client: clientv3.NewCtxClient(context.Background())}
	own.Kubernetes = own
	own.KV = etcd3.NewETCDLatencyTracker(e.client.KV)
	own.Lease = e.client.Lease
	own.Maintenance = e.client.Maintenance
	own.Watcher = clientv3.NewWatcher(e.client)

	transformer := c.Transformer
	if transformer == nil {
		transformer = identity.NewEncryptCheckTransformer()
	}
	decoder := etcd3.NewDefaultDecoder(c.Codec, storage.APIObjectVersioner{})
	deletesCorrupt := feature.DefaultFeatureGate.Enabled(features.AllowUnsafeMalformedObjectDeletion)
	if deletesCorrupt {
		transformer = etcd3.WithCorruptObjErrorHandlingTransformer(transformer)
		decoder = etcd3.WithCorruptObjErrorHandlingDecoder(decoder)
	}
	store, err := etcd3.New(
		own,
		e.compactor,
		c.Codec,
		newObject,
		newList,
		c.Prefix,
		prefix,
		c.GroupResource,
		transformer,
		c.LeaseManagerConfig,
		decoder,
		storage.APIObjectVersioner{},
	)
	if err != nil {
		return nil, nil, err
	}
	destroy := sync.OnceFunc(func() {
		store.Close()
		own.Watcher.Close()
	})
	if deletesCorrupt {
		return etcd3.NewStoreWithUnsafeCorruptObjectDeletion(store, c.GroupResource), destroy, nil
	}
	return store, destroy, nil
}

// withCache stands in for upstream's StorageWithCacher.
func withCache(destroy factory.DestroyFunc, config cacher.Config) (storage.Interface, factory.DestroyFunc, error) {
	watchCache, err := cacher.NewCacherFromConfig(config)
	if err != nil {
		destroy()
		return nil, nil, err
	}
	delegator := cacher.NewCacheDelegator(watchCache, config.Storage)
	stop := sync.OnceFunc(func() {
		delegator.Stop()
		watchCache.Stop()
		destroy()
	})
	return delegator, stop, nil
}
