package maintenance

import (
	"fmt"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// space is in bytes. The part of size that is not used counts toward the quota until etcd is defragmented.
type space struct{ size, used, quota int64 }

func (s space) String() string { return fmt.Sprintf("%d of %d MiB used", s.used>>20, s.quota>>20) }

// tight reports whether a defragmentation is urgent.
func (s space) tight() bool { return s.size > s.quota*8/10 }

// roomy reports whether a full etcd may take writes again.
func (s space) roomy() bool { return s.size < s.quota*9/10 }

// wasteful reports whether a defragmentation would be worth its pause.
func (s space) wasteful() bool {
	free := s.size - s.used
	return free > s.quota/20 && (free > s.size/2 || s.tight())
}

func (s space) warning() string {
	if s.used <= s.quota*8/10 {
		return ""
	}
	return fmt.Sprintf("etcd is near its quota, with %s; delete objects, or raise consensus.quotaMiB", s)
}

func (s space) fullError() error {
	return reason.EtcdFull.New(fmt.Sprintf("%s, with %s, and takes only deletions until a tenth is free", Full, s))
}

// mayDefragment reports whether this member may pause. It may not while another defragments, nor, unless it is urgent,
// while another is away. While the members are still agreeing whose turn it is, only those with earlier names count.
func mayDefragment(v membership.View, urgent, agreeing bool) bool {
	for _, m := range v.Where((*membership.Member).InEtcd) {
		if m.Name == v.Self {
			continue
		}
		p := v.Presence[m.Name]
		if p.Defragmenting && (!agreeing || m.Name < v.Self) {
			return false
		}
		if !p.Quorate && !urgent {
			return false
		}
	}
	return true
}
