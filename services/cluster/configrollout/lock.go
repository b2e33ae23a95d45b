package configrollout

import (
	"slices"
	"time"

	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

// lockRetry is the pause before a controller tries again to take the restart lock.
const lockRetry = time.Second

func outage() membership.Outage {
	return membership.Outage{Kind: membership.Brief, Purpose: "a change of the configuration"}
}

// restartsEtcd reports whether a change that disturbs these services restarts a controller's etcd.
func restartsEtcd(disturbed []string) bool {
	return slices.Contains(disturbed, nodeconfig.ConsensusService) ||
		slices.Contains(disturbed, nodeconfig.EtcdDiskService)
}

// needsLock also holds for a change of the network, which may cut etcd off.
func needsLock(disturbed []string) bool {
	return restartsEtcd(disturbed) || slices.Contains(disturbed, nodeconfig.NetworkService)
}

// obstacle says why a member cannot begin a change that disturbs these services, or returns nil.
func obstacle(v membership.View, name string, disturbed []string) error {
	if !needsLock(disturbed) {
		return nil
	}
	return v.CheckOutage(name, outage())
}
