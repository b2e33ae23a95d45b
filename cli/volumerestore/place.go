package volumerestore

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/backupset"
)

// groupsToPlace returns the jobs that copy, by their old node: a pod's volumes must stay together, and the backup does
// not say which those are. Groups whose node's name answers come first, so that others do not take their room.
func groupsToPlace(s *survey, jobs []*job) [][]*job {
	var groups [][]*job
	for _, j := range jobs {
		if j.result != Restored {
			continue
		}
		i := slices.IndexFunc(groups, func(group []*job) bool {
			return group[0].home.Node == j.home.Node && group[0].saved.Node == j.saved.Node
		})
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], j)
	}
	slices.SortStableFunc(groups, func(a, b []*job) int {
		return prefer(s.hosts[a[0].home.Node].answers(), s.hosts[b[0].home.Node].answers())
	})
	return groups
}

// prefer orders what is true first.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// choose returns the node for a group of volumes: the one that is named, or else their own, or else the best.
// all are the backup's volumes.
func (s *survey) choose(group []*job, named string, all []backupset.Volume) (*host, error) {
	home := s.hosts[group[0].home.Node]
	atHome := home.answers() && home.machine == group[0].home.Machine
	switch {
	case atHome && group[0].hasHadData && cmp.Or(named, home.name) == home.name:
		return home, nil
	case named != "":
		return s.hosts[named], s.hosts[named].checkTakesVolumes(named)
	}
	var offers []offer
	for _, h := range s.sortedHosts() {
		if h.checkTakesVolumes(h.name) == nil {
			offers = append(offers, s.offerOf(h, group, all))
		}
	}
	if len(offers) == 0 {
		return nil, errors.New("no node with the role worker answers")
	}
	// A full node refuses a volume, which is better than parting it from the other volumes of its pod.
	offers = slices.DeleteFunc(offers, func(o offer) bool { return !o.fitsData && !o.begun })
	if len(offers) == 0 {
		var bytes int64
		for _, j := range group {
			bytes += j.leastBytes()
		}
		return nil, fmt.Errorf("no worker has room for %s from %s", ui.Size(bytes), group[0].home.Node)
	}
	return slices.MinFunc(offers, bestFirst).host, nil
}

func (h *host) checkTakesVolumes(name string) error {
	switch {
	case h == nil:
		return fmt.Errorf(`the cluster has no node %s; see "keelson nodes list"`, name)
	case !h.connected:
		return fmt.Errorf("%s is not connected", name)
	case h.err != nil:
		return h.err
	case !h.worker:
		return fmt.Errorf("%s lacks the role worker, so no pod could use a volume there", name)
	case !h.reported:
		return fmt.Errorf("%s is still starting", name)
	}
	return nil
}

// An offer is how well a node suits a group of volumes.
type offer struct {
	host *host
	// begun says that it has got volumes of the same old node already.
	begun    bool
	sameName bool
	hasDisks bool
	// fitsData says that it has room for what they hold, and fitsClaims for what they may grow to.
	fitsData, fitsClaims bool
	// left is its room once it has them.
	left int64
}

func bestFirst(a, b offer) int {
	return cmp.Or(
		prefer(a.begun, b.begun),
		prefer(a.sameName, b.sameName),
		prefer(!a.host.cordoned && !a.host.tainted, !b.host.cordoned && !b.host.tainted),
		prefer(a.fitsClaims, b.fitsClaims),
		prefer(a.hasDisks, b.hasDisks),
		cmp.Compare(b.left, a.left),
	)
}

func (s *survey) offerOf(h *host, group []*job, all []backupset.Volume) offer {
	o := offer{host: h, sameName: h.name == group[0].home.Node, hasDisks: true, fitsData: true, fitsClaims: true}
	sizes, data := map[string]int64{}, map[string]int64{}
	for _, j := range group {
		name := h.diskFor(j)
		o.hasDisks = o.hasDisks && name == j.home.Disk
		sizes[name] += j.record.Size
		data[name] += j.leastBytes()
		o.begun = o.begun || j.isCopy(h.disks[name].directories[j.name])
	}
	for name, size := range sizes {
		o.fitsClaims = o.fitsClaims && size <= h.free[name]
		o.fitsData = o.fitsData && data[name] <= h.disks[name].room
		o.left += h.free[name] - size
	}
	hasMovedHere := func(saved backupset.Volume) bool {
		v := s.volumes[saved.Name]
		return v != nil && saved.Node == group[0].saved.Node && localpv.PlaceOf(v).Machine == h.machine
	}
	o.begun = o.begun || (group[0].hasHadData && slices.ContainsFunc(all, hasMovedHere))
	return o
}

// leastBytes is the room that a volume needs. The backup counts a file once for each of its hard links.
func (j *job) leastBytes() int64 { return min(j.saved.Bytes, j.saved.Size) }

// diskFor returns the disk of the name that the volume's had, or else the data partition.
func (h *host) diskFor(j *job) string {
	if h.hasDisk(j.home.Disk) {
		return j.home.Disk
	}
	return ""
}

// take returns a volume's place on the node, and counts it against the room there.
func (h *host) take(j *job) localpv.Place {
	place := localpv.Place{Node: h.name, Machine: h.machine, Disk: h.diskFor(j)}
	if _, known := h.free[place.Disk]; known && place != j.home {
		h.free[place.Disk] -= j.record.Size
	}
	if d, known := h.disks[place.Disk]; known {
		d.room -= j.leastBytes()
		h.disks[place.Disk] = d
	}
	return place
}
