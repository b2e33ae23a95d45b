package membership

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"strings"

	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/mesh"
	"github.com/keelson-os/keelson/network/ranges"
	"github.com/keelson-os/keelson/services/node/identity"
)

// A publisher turns views into the graph's values. It provides a value only when that has changed, since providing one
// restarts the services that need it.
type publisher struct {
	out       Tracker
	podRanges []netip.Prefix
	wireGuard wgtypes.Key
	// usableIPv6 is [identity.Identity.UsableIPv6].
	usableIPv6 func(netip.Addr) netip.Addr

	// These are what it provided last. Each is nil while the value is not provided.
	etcdID *EtcdID
	roles  *Roles
	hosts  *hosts.Peers
	mesh   *mesh.Peers
}

// provideIfChanged provides content unless it equals last, and returns what is provided afterwards.
func provideIfChanged[T EtcdID | Roles | hosts.Peers | mesh.Peers](
	ctx context.Context, value *graph.Value[T], last *T, content T,
) *T {
	if last == nil || !reflect.DeepEqual(*last, content) {
		value.Provide(ctx, content)
	}
	return &content
}

func (p *publisher) publish(ctx context.Context, v View) {
	p.publishPeers(ctx, v)
	self, refused := v.Members[v.Self], v.Refused()
	switch {
	case self == nil && !v.Removed:
		graph.Trouble(ctx, listMissing("waiting for a controller to call"))
	case v.Removed:
		p.provideEtcdID(ctx, "")
		p.withdrawRoles(ctx, refused)
	case refused != nil:
		// A clone must not run etcd. It keeps its data, though, since it may be the copy that is meant to live.
		p.etcdID = nil
		p.out.EtcdID.Withdraw(ctx, refused)
		p.withdrawRoles(ctx, refused)
	case v.HasNoList():
		// Only etcd may start. Kubernetes would let revoked users in, and take all other nodes for gone.
		p.provideEtcdID(ctx, self.EtcdID)
		graph.Trouble(ctx, listMissing("waiting for etcd, or for a controller to call"))
	default:
		p.provideEtcdID(ctx, self.EtcdID)
		p.provideRoles(ctx, v, self)
	}
}

func listMissing(outlook string) error {
	return fmt.Errorf("%w; %s", identity.MissingFile(layout.MemberList), outlook)
}

// publishPeers provides the other members for /etc/hosts and for WireGuard. A node that is refused has none.
func (p *publisher) publishPeers(ctx context.Context, v View) {
	var others []*Member
	if v.Refused() == nil {
		others = v.Where(func(m *Member) bool { return m.Name != v.Self && v.Records[m.Name] != nil })
	}
	names, peers := hosts.Peers{}, mesh.Peers{Key: p.wireGuard}
	holders := v.ipv6Holders(others)
	for _, m := range others {
		r := v.Records[m.Name]
		names[identity.MemberName(m.Name)] = r.Address
		peer := mesh.Peer{
			Key:       r.WireGuard,
			Address:   r.Address,
			LinkLocal: r.LinkLocal,
			Ranges:    ranges.Parts(p.podRanges, m.Index),
		}
		if own := v.Records[v.Self]; holders[r.IPv6] == m && own != nil && !own.IPv6.IsValid() {
			peer.IPv6 = p.usableIPv6(r.IPv6)
		}
		peers.All = append(peers.All, peer)
	}
	p.hosts = provideIfChanged(ctx, p.out.Hosts, p.hosts, names)
	p.mesh = provideIfChanged(ctx, p.out.Mesh, p.mesh, peers)
}

func (p *publisher) provideEtcdID(ctx context.Context, id string) {
	p.etcdID = provideIfChanged(ctx, p.out.EtcdID, p.etcdID, EtcdID(id))
}

func (p *publisher) withdrawRoles(ctx context.Context, why error) {
	p.roles = nil
	p.out.Roles.Withdraw(ctx, why)
}

func (p *publisher) provideRoles(ctx context.Context, v View, self *Member) {
	// A joining controller waits for its vote. To start as a worker meanwhile would only mean starting twice.
	joining := p.roles == nil && self.Has(config.Controller) && !self.Voter
	switch {
	case joining && v.Keys.Rotation.Stage != "":
		why := reason.AwaitingRotation.New("waiting for the rotation to end, and then for a vote in etcd")
		graph.Trouble(ctx, why)
	case joining:
		graph.Trouble(ctx, reason.AwaitingEtcdVote.New("waiting for a vote in etcd"))
	default:
		p.roles = provideIfChanged(ctx, p.out.Roles, p.roles, Roles{ControlPlane: self.RunsControlPlane()})
		graph.Describe(ctx, strings.Join(self.Roles, ", "))
		graph.Ready(ctx)
	}
}
