package membership

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"
	"reflect"
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/reconcile"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/mesh"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Name is the name of the service that provides the node's [Cache].
const Name = "membership"

// saveRetryPause is the wait after a failure to save the list.
const saveRetryPause = 5 * time.Second

// A EtcdID is the node's own [Member.EtcdID], as a value of the service graph. It is "" if the node is not in etcd.
type EtcdID string

// Roles say what the node is to run. The value is withdrawn while the cluster refuses the node.
type Roles struct{ ControlPlane bool }

// Tracker is the service "membership". It saves the list of members whenever the cache changes, and derives the values
// that start and stop the rest of the graph. Those follow only what has been saved, so a node never acts on a change
// that a power cut could make it forget.
type Tracker struct {
	Identity *graph.Value[*identity.Identity]
	Network  *graph.Value[uplink.State]

	MemberCache *graph.Value[*Cache]
	EtcdID      *graph.Value[EtcdID]
	Roles       *graph.Value[Roles]
	Hosts       *graph.Value[hosts.Peers]
	Mesh        *graph.Value[mesh.Peers]
}

// Service declares the service for the graph.
func (k Tracker) Service() graph.Service {
	return graph.Service{
		Name:        Name,
		Description: "Tracks the cluster's members and this node's roles",
		Needs:       graph.Keys(k.Identity),
		Watches:     graph.Keys(k.Network),
		Provides:    graph.Keys(k.MemberCache, k.EtcdID, k.Roles, k.Hosts, k.Mesh),
		Run:         k.run,
	}
}

// wireGuardKey derives the node's WireGuard key from its own key, so that it needs no storing.
func wireGuardKey(key pki.Certificate) (wgtypes.Key, error) {
	secret, err := key.Key.Bytes()
	if err != nil {
		return wgtypes.Key{}, err
	}
	derived, err := hkdf.Key(sha256.New, secret, nil, "keelson wireguard", wgtypes.KeyLen)
	if err != nil {
		return wgtypes.Key{}, err
	}
	return wgtypes.NewKey(derived)
}

func (k Tracker) run(ctx context.Context) error {
	id := k.Identity.Get(ctx)
	key, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		return fmt.Errorf("the node's key is damaged: %w", err)
	}
	wireGuard, err := wireGuardKey(key)
	if err != nil {
		return err
	}
	cache, err := OpenCache("/", id, key)
	if err != nil {
		return err
	}
	first := cache.View()
	if first.ListWasMissing {
		graph.Log(ctx).Error(identity.MissingFile(layout.MemberList).Error())
	}
	k.MemberCache.Provide(ctx, cache)

	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { k.followNetwork(ctx, cache, wireGuard.PublicKey()) })

	p := publisher{out: k, podRanges: id.ClusterPodRanges(), wireGuard: wireGuard, usableIPv6: id.UsableIPv6}
	p.publish(ctx, first)
	saved := first.List
	step := func(ctx context.Context) (reconcile.Next, error) {
		view := cache.View()
		if !view.HasNoList() && !reflect.DeepEqual(view.List, saved) {
			if !saveList(ctx, view.List) {
				return reconcile.Done(), nil
			}
			saved = view.List
		}
		p.publish(ctx, view)
		return reconcile.OnChange(), nil
	}
	return reconcile.Loop{Inputs: reconcile.On(cache), Step: step, Throttle: true}.Run(ctx)
}

// followNetwork keeps the node's own record true to its address.
func (k Tracker) followNetwork(ctx context.Context, cache *Cache, wireGuard wgtypes.Key) {
	defer graph.Contain(ctx)
	for state, up := range k.Network.Watch(ctx) {
		if up && state.Primary.IsValid() {
			cache.SetEndpoint(Endpoint{
				Address:   state.Primary,
				LinkLocal: state.LinkLocal,
				IPv6:      k.Identity.Get(ctx).UsableIPv6(state.IPv6),
				WireGuard: wireGuard,
			})
		}
	}
}

// saveList tries until the list is saved. It returns false if ctx ends first.
func saveList(ctx context.Context, list List) bool {
	for range retry.Poll(ctx, saveRetryPause) {
		err := ListFormat.Save(layout.MemberList, list)
		if err == nil {
			return true
		}
		graph.Trouble(ctx, reason.MemberListNotSaved.Wrap(err))
	}
	return false
}
