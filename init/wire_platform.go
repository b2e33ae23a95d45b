package main

import (
	"time"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/network/localroutes"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/power"
)

// noticeSlack allows for a platform that acts later than its notice says.
const noticeSlack = time.Minute

func (w *wiring) detectedPlatform() graph.Service {
	return w.node.Platform.Service(w.machine.Devices, w.platform)
}

func (w *wiring) platformDuties() graph.Service {
	stop := func(notice platform.Notice) {
		w.node.say(notice.Why + "; it has " + notice.Within.String() + " to shut down")
		if notice.StayOn {
			w.node.stayOnUntil <- time.Now().Add(notice.Within + noticeSlack)
		}
		w.podStopper.Hurry(notice.Within)
		w.node.power.Ask(power.PowerOff)
	}
	return platform.Duties{
		Tracker:  w.node.Platform,
		Node:     platform.Node{Stop: stop, Limit: w.podStopper.Limit, Accept: localroutes.Set},
		Platform: w.platform.Platform,
		Network:  w.uplink.Leases,
	}.Service()
}
