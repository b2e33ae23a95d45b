package peerapi

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

// ClockOffset returns how far the middle one of the controllers' clocks is ahead of this node's. Of two in the middle,
// it takes the later, since a clock that has lost its battery is behind. It may be off by as long as a call takes.
func (n *Node) ClockOffset(ctx context.Context) (time.Duration, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	var offsets []time.Duration
	v := n.MemberCache.View()
	controllers := v.Where((*membership.Member).InEtcd)
	for _, m := range controllers {
		if _, heard := v.Presence[m.Name]; m.Name == v.Self {
			offsets = append(offsets, 0)
		} else if heard && v.Records[m.Name] != nil {
			if _, answer, err := n.open(ctx, v.Records[m.Name].Address, m.Key, request{Call: callTime}); err == nil {
				offsets = append(offsets, time.Until(answer.Time))
			}
		}
	}
	if slices.Sort(offsets); len(offsets) == 0 || len(offsets) <= (len(controllers)-1)/2 {
		return 0, errors.New("too few controllers are in touch")
	}
	return offsets[len(offsets)/2], nil
}
