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

func (s space) outage() membership.Outage {
	if s.tight() {
		return membership.Outage{Kind: membership.Urgent, Purpose: membership.Defragmentation}
	}
	return membership.Outage{Kind: membership.Brief, Purpose: membership.Defragmentation}
}

// mayDefragment reports whether this member may ask for the lock. Unless it is urgent, it waits while another is away,
// even if the quorum could spare both.
func mayDefragment(v membership.View, urgent bool) bool {
	away := v.Where(func(m *membership.Member) bool {
		return m.InEtcd() && m.Name != v.Self && !v.Presence[m.Name].Quorate
	})
	return urgent || len(away) == 0
}
