package membership

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/mesh"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/node/identity"
)

// Name is that of [Keeper].
const Name = "membership"

// A Claim is the node's [Member.Seat].
type Claim string

// Roles are what the node is to run now. They are withdrawn while the cluster refuses it.
type Roles struct{ ControlPlane bool }

// Keeper is the service "membership". It keeps the book on disk, and turns it
// into the values that start and stop the rest of the graph. Those follow only
// what has been saved, so a power cut never takes a node back behind its deeds.
type Keeper struct {
	Identity *graph.Value[*identity.Identity]
	Network  *graph.Value[uplink.State]

	MemberCache *graph.Value[*Cache]
	Claim       *graph.Value[Claim]
	Roles       *graph.Value[Roles]
	Hosts       *graph.Value[hosts.Peers]
	Mesh        *graph.Value[mesh.Peers]
}

// Service returns the service.
func (k Keeper) Service() graph.Service {
	return graph.Service{
		Name:     Name,
		Needs:    graph.Keys(k.Identity),
		Watches:  graph.Keys(k.Network),
		Provides: graph.Keys(k.MemberCache, k.Claim, k.Roles, k.Hosts, k.Mesh),
		Run:      k.run,
	}
}

// wireGuardKey is derived from the node's key, so that it needs no storing.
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

func (k Keeper) run(ctx context.Context) error {
	id := k.Identity.Get(ctx)
	key, err := pki.ParseCertificate(id.Credential)
	if err != nil {
		return fmt.Errorf("the node's key is damaged: %w", err)
	}
	private, err := wireGuardKey(key)
	if err != nil {
		return err
	}
	book, err := OpenCache("/", id, key)
	if err != nil {
		return err
	}
	first := book.View()
	if first.ListWasMissing {
		graph.Log(ctx).Error(identity.Missing(layout.MemberList))
	}
	saved := first.List
	k.MemberCache.Provide(ctx, book)
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() {
		defer graph.Contain(ctx)
		for state, up := range k.Network.Watch(ctx) {
			if up && state.Primary.IsValid() {
				book.MoveTo(Place{state.Primary, state.LinkLocal, private.PublicKey()})
			}
		}
	})
	p := publisher{Keeper: k, id: id, wireGuard: private}
	p.publish(ctx, first)
	for view := range book.Views(ctx) {
		began := time.Now()
		for !view.HasNoList() && !reflect.DeepEqual(view.List, saved) {
			if err := ListFormat.Save(layout.MemberList, view.List); err == nil {
				saved = view.List
			} else if graph.Trouble(ctx, err); !graph.Sleep(ctx, 5*time.Second) {
				return nil
			}
		}
		p.publish(ctx, view)
		graph.Rest(ctx, began)
	}
	return nil
}

// A publisher provides each value only when it has changed.
type publisher struct {
	Keeper
	id        *identity.Identity
	wireGuard wgtypes.Key
	claim     *Claim
	duties    *Roles
	hosts     *hosts.Peers
	mesh      *mesh.Peers
}

func provide[T any](ctx context.Context, value *graph.Value[T], last **T, content T) {
	if *last == nil || !reflect.DeepEqual(**last, content) {
		*last = &content
		value.Provide(ctx, content)
	}
}

func (p *publisher) publish(ctx context.Context, v View) {
	names, peers, refusal, all := hosts.Peers{}, mesh.Peers{Key: p.wireGuard}, v.Refusal(), p.id.ClusterPodRanges()
	for _, m := range v.Where(func(m *Member) bool { return refusal == "" && m.Name != v.Self && v.Records[m.Name] != nil }) {
		r := v.Records[m.Name]
		names[identity.MemberName(m.Name)] = r.Address
		peers.All = append(
			peers.All,
			mesh.Peer{Key: r.WireGuard, Address: r.Address, LinkLocal: r.LinkLocal, Ranges: ranges.Parts(all, m.Index)},
		)
	}
	provide(ctx, p.Hosts, &p.hosts, names)
	provide(ctx, p.Mesh, &p.mesh, peers)

	self := v.Members[v.Self]
	switch {
	case self == nil && !v.Removed:
		graph.Trouble(ctx, errors.New(identity.Missing(layout.MemberList)+"; waiting for a controller to call"))
		return
	case v.HasNoList() && refusal == "": // Kubernetes would let revoked users in, and take all other nodes for gone
		provide(ctx, p.Claim, &p.claim, Claim(self.EtcdID))
		graph.Trouble(
			ctx,
			errors.New(identity.Missing(layout.MemberList)+"; waiting for etcd, or for a controller to call"),
		)
		return
	case v.Removed:
		provide(ctx, p.Claim, &p.claim, "")
	case refusal != "": // a clone runs no etcd, and keeps its data, since it may be the one that is meant to live
		p.claim = nil
		p.Claim.Withdraw(ctx, errors.New(refusal))
	default:
		provide(ctx, p.Claim, &p.claim, Claim(self.EtcdID))
	}
	switch {
	case refusal != "":
		p.duties = nil
		p.Roles.Withdraw(ctx, errors.New(refusal))
	case p.duties == nil && self.Has(config.Controller) && !self.Voter: // to start as a worker would only mean starting twice
		if v.Keys.Rotation.Stage != "" {
			graph.Trouble(ctx, errors.New("waiting for the rotation to end, and then for a vote in etcd"))
		} else {
			graph.Trouble(ctx, errors.New("waiting for a vote in etcd"))
		}
	default:
		provide(ctx, p.Roles, &p.duties, Roles{self.Controls()})
		graph.Describe(ctx, strings.Join(self.Roles, ", "))
		graph.Ready(ctx)
	}
}
