package maintenance

import (
	"fmt"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

// space is in bytes. What is not used of the size is free, but counts toward the quota until it is defragmented.
type space struct{ size, used, quota int64 }

func (s space) String() string { return fmt.Sprintf("%d of %d MiB used", s.used>>20, s.quota>>20) }

func (s space) tight() bool { return s.size > s.quota*8/10 }

func (s space) roomy() bool { return s.size < s.quota*9/10 }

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

// mayDefragment is false while another member does, or is away, unless it is urgent. While they are still agreeing, only earlier names count.
func mayDefragment(v membership.View, urgent, agreeing bool) bool {
	for _, m := range v.Where((*membership.Member).InEtcd) {
		p := v.Presence[m.Name]
		if m.Name != v.Self && (p.Defragmenting && (!agreeing || m.Name < v.Self) || !p.Quorate && !urgent) {
			return false
		}
	}
	return true
}
