package volumerestore

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/backupset"
)

const (
	pollEvery = time.Second
	// startPatience is how long a node that is connected gets to say what room it has.
	startPatience = time.Minute
	// nodesAtOnce is how many nodes are asked for their directories side by side.
	nodesAtOnce = 16
)

// A cluster is the apiserver and the nodes' APIs.
type cluster interface {
	// kubernetes is called again after each copy, which may outlast a credential.
	kubernetes(ctx context.Context) (typedcorev1.CoreV1Interface, error)
	members(ctx context.Context) ([]*nodev1.Member, error)
	disks(ctx context.Context, node string) (map[string]disk, error)
	// runs reports whether a node of that name answers at its last address, whether or not the cluster accepts it.
	runs(ctx context.Context, node, address string) bool
	// send has a node build a directory from what write writes.
	send(ctx context.Context, d delivery, write func(io.Writer) error) error
}

// A disk is one that a node has mounted.
type disk struct {
	// room is how many bytes a restore may write.
	room int64
	// directories has the record of each, by its name.
	directories map[string]localpv.Record
}

// A delivery says what a node is to do with a stream of files.
type delivery struct {
	name string
	to   localpv.Place
	// size is the volume's limit, and files and bytes are what the stream holds.
	size, files, bytes int64
	// record is nil to leave the one that is there.
	record *localpv.Record
	// keepAs, unless it is empty, is the new name of the directory that has the name now.
	keepAs string
}

// A survey is what the cluster has.
type survey struct {
	inventory localpv.Inventory
	claims    map[types.NamespacedName]*corev1.PersistentVolumeClaim
	// volumes has every PersistentVolume, also those that are not Keelson's.
	volumes map[string]*corev1.PersistentVolume
	// hosts has every member.
	hosts map[string]*host
	// outside names the nodes that have volumes, and run, but are not connected.
	outside []string
}

// A host is a member, as a place for volumes.
type host struct {
	name, machine     string
	address           string
	worker, connected bool
	// reported says that its Node is this machine's, and says what room it has.
	reported          bool
	cordoned, tainted bool
	// disks is nil if it is not connected, or if err says why it did not answer.
	disks map[string]disk
	err   error
	// free is how much more may be claimed on each disk.
	free map[string]int64
}

func (h *host) answers() bool { return h != nil && h.connected && h.err == nil }

func (h *host) hasDisk(name string) bool {
	_, has := h.disks[name]
	return has
}

// directory returns the record of a directory, if a node that answers has it.
func (s *survey) directory(place localpv.Place, name string) (localpv.Record, bool) {
	h := s.hosts[place.Node]
	if !h.answers() {
		return localpv.Record{}, false
	}
	record, has := h.disks[place.Disk].directories[name]
	return record, has
}

// mayReturn reports whether a place's machine is still a member, and it or that disk is out of reach.
func (s *survey) mayReturn(place localpv.Place) bool {
	h := s.hosts[place.Node]
	return h != nil && h.machine == place.Machine && (!h.answers() || !h.hasDisk(place.Disk))
}

func (s *survey) sortedHosts() []*host {
	return slices.SortedFunc(maps.Values(s.hosts), func(a, b *host) int { return cmp.Compare(a.name, b.name) })
}

func (r Restorer) survey(ctx context.Context) (*survey, error) {
	core, err := r.cluster.kubernetes(ctx)
	if err != nil {
		return nil, conn.Plain(err)
	}
	members, err := r.cluster.members(ctx)
	if err != nil {
		return nil, conn.Plain(err)
	}
	nodes, err := core.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the Nodes: %w", err)
	}
	volumes, err := core.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the PersistentVolumes: %w", err)
	}
	claims, err := core.PersistentVolumeClaims("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the claims: %w", err)
	}
	s := newSurvey(members, nodes.Items, volumes.Items, claims.Items)
	var asking errgroup.Group
	asking.SetLimit(nodesAtOnce)
	for _, h := range s.hosts {
		if h.connected {
			asking.Go(func() error {
				h.disks, h.err = r.cluster.disks(ctx, h.name)
				return ctx.Err()
			})
		}
	}
	return s, asking.Wait()
}

func newSurvey(
	members []*nodev1.Member, nodes []corev1.Node, volumes []corev1.PersistentVolume,
	claims []corev1.PersistentVolumeClaim,
) *survey {
	s := &survey{
		inventory: localpv.Take(nodes, volumes, claims),
		claims:    map[types.NamespacedName]*corev1.PersistentVolumeClaim{},
		volumes:   map[string]*corev1.PersistentVolume{},
		hosts:     map[string]*host{},
	}
	for i, claim := range claims {
		s.claims[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = &claims[i]
	}
	for i, v := range volumes {
		s.volumes[v.Name] = &volumes[i]
	}
	for _, m := range members {
		registered := s.inventory.Machines[m.GetName()]
		h := &host{
			name:      m.GetName(),
			machine:   cmp.Or(m.GetMachineId(), registered),
			address:   m.GetAddress(),
			worker:    slices.Contains(m.GetRoles(), config.Worker),
			connected: conn.IsConnected(m),
		}
		h.free = freeRoom(s.inventory, h)
		h.reported = h.machine == registered && len(h.free) > 0
		s.hosts[h.name] = h
	}
	for _, node := range nodes {
		if h := s.hosts[node.Name]; h != nil {
			h.cordoned = node.Spec.Unschedulable
			h.tainted = slices.ContainsFunc(node.Spec.Taints, keepsPodsOff)
		}
	}
	return s
}

// keepsPodsOff passes over the taints that Kubernetes itself sets while a node starts.
func keepsPodsOff(t corev1.Taint) bool {
	return t.Effect != corev1.TaintEffectPreferNoSchedule && !strings.HasPrefix(t.Key, "node.kubernetes.io/")
}

// freeRoom counts as the active controller does: a claim by its size, and an orphan by what it holds. A deleted
// claim's volume counts with what it holds too, since it does not give way to a restore.
func freeRoom(inventory localpv.Inventory, h *host) map[string]int64 {
	report := inventory.Reports[h.name]
	free := maps.Clone(report.Room)
	for _, v := range inventory.Volumes {
		if _, mounted := free[v.Disk]; !mounted || v.Node != h.name || v.Machine != h.machine {
			continue
		}
		held, kept := report.Held[v.Name]
		switch {
		case v.State == localpv.Orphaned:
			free[v.Disk] -= v.Used
		case kept:
			free[v.Disk] -= held
		default:
			free[v.Disk] -= v.Size
		}
	}
	return free
}

// awaitNodes surveys the cluster once the nodes that matter have answered, or their time is up. It also outlasts an
// apiserver that has only just started.
func (r Restorer) awaitNodes(ctx context.Context, o AllOptions) (*survey, error) {
	say, began := r.ui.Changes(), time.Now()
	for range retry.Poll(ctx, pollEvery) {
		s, err := r.survey(ctx)
		waited := time.Since(began)
		if err != nil && waited >= o.Wait {
			return nil, err
		}
		if err != nil {
			say("Waiting for the cluster: " + err.Error())
			continue
		}
		absent, starting := s.awaited(r.backup, o)
		switch {
		case len(absent) > 0 && waited < o.Wait:
			say(fmt.Sprintf("Waiting up to %s for %s, since volumes may have survived there",
				ui.Duration(o.Wait), strings.Join(absent, ", ")))
		case len(starting) > 0 && waited < max(o.Wait, startPatience):
			say("Waiting for " + strings.Join(starting, ", ") + " to start")
		default:
			s.outside = r.runningOutside(ctx, s, o)
			return s, ctx.Err()
		}
	}
	return nil, ctx.Err()
}

// awaited returns the members and disks that have volumes or are to get some, and are out of reach. It also returns the
// workers that are connected, and cannot take volumes yet.
func (s *survey) awaited(b Backup, o AllOptions) (absent, starting []string) {
	for _, saved := range b.Volumes {
		place, named := s.homeOf(saved), o.Place[saved.Node]
		h := s.hosts[cmp.Or(named, place.Node)]
		switch {
		case h == nil || !saved.Captured() || o.NoneReturns:
		case !h.answers():
			absent = append(absent, h.name)
		case named == "" && s.mayReturn(place):
			absent = append(absent, place.Where())
		}
	}
	for _, h := range s.sortedHosts() {
		if h.worker && h.connected && !h.reported {
			starting = append(starting, h.name)
		}
	}
	slices.Sort(absent)
	return slices.Compact(absent), starting
}

// homeOf returns where a volume's PersistentVolume says that it is, or with none where it was backed up.
func (s *survey) homeOf(saved backupset.Volume) localpv.Place {
	if v := s.volumes[saved.Name]; v != nil {
		return localpv.PlaceOf(v)
	}
	return localpv.Place{Node: saved.Node, Machine: saved.Machine, Disk: saved.Disk}
}

// runningOutside calls the nodes that volumes would leave. A rotation of the CAs that a restore has undone shuts out
// every worker, and the cluster cannot tell those from dead ones.
func (r Restorer) runningOutside(ctx context.Context, s *survey, o AllOptions) []string {
	if o.NoneReturns {
		return nil
	}
	addresses := map[string]string{}
	for _, saved := range r.backup.Volumes {
		node := s.homeOf(saved).Node
		switch h := s.hosts[node]; {
		case o.Place[saved.Node] != "":
		case h == nil:
			addresses[node] = ""
		case !h.connected:
			addresses[node] = h.address
		}
	}
	nodes := slices.Sorted(maps.Keys(addresses))
	var calling sync.WaitGroup
	for i, node := range nodes {
		calling.Go(func() {
			if !r.cluster.runs(ctx, node, addresses[node]) {
				nodes[i] = ""
			}
		})
	}
	calling.Wait()
	return slices.DeleteFunc(nodes, func(node string) bool { return node == "" })
}
