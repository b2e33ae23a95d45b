package peerapi

import (
	"context"
	"slices"
	"time"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// ClockOffset returns how far the median of the controllers' clocks is ahead of this node's. It may be off by as long
// as a call takes.
func (n *Node) ClockOffset(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	v := n.MemberCache.View()
	controllers := v.Where((*membership.Member).InEtcd)
	var offsets []time.Duration
	for _, m := range controllers {
		if m.Name == v.Self {
			offsets = append(offsets, 0)
			continue
		}
		if _, followed := v.Presence[m.Name]; !followed || v.Records[m.Name] == nil {
			continue
		}
		_, answer, err := n.open(ctx, v.Records[m.Name].Address, m.Key, request{Call: callTime})
		if err == nil {
			offsets = append(offsets, time.Until(answer.Time))
		}
	}
	return medianOffset(offsets, len(controllers))
}

// medianOffset needs the offsets of at least half of the controllers. Of two in the middle it takes the later, since a
// clock that has lost its battery is behind.
func medianOffset(offsets []time.Duration, controllers int) (time.Duration, error) {
	if len(offsets) == 0 || 2*len(offsets) < controllers {
		return 0, reason.ControllersUnreachable.New("too few controllers are reachable")
	}
	slices.Sort(offsets)
	return offsets[len(offsets)/2], nil
}

func answerTime(context.Context, memberCall) (reply, error) { return reply{Time: time.Now()}, nil }
