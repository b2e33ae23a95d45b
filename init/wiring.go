package main

import (
	"sync/atomic"

	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/init/machine"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/api/nodeapi"
	"github.com/keelson-os/keelson/services/cluster/apiproxy"
	"github.com/keelson-os/keelson/services/cluster/backup"
	"github.com/keelson-os/keelson/services/cluster/backupcopies"
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/castore"
	"github.com/keelson-os/keelson/services/cluster/configrollout"
	"github.com/keelson-os/keelson/services/cluster/controller"
	"github.com/keelson-os/keelson/services/cluster/etcd"
	"github.com/keelson-os/keelson/services/cluster/firewall"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
	"github.com/keelson-os/keelson/services/cluster/volumebackup"
	"github.com/keelson-os/keelson/services/node/clock"
	"github.com/keelson-os/keelson/services/node/crashes"
	"github.com/keelson-os/keelson/services/node/disks"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/platform"
	"github.com/keelson-os/keelson/services/node/udev"
	"github.com/keelson-os/keelson/services/workload/containerd"
	"github.com/keelson-os/keelson/services/workload/detach"
	"github.com/keelson-os/keelson/services/workload/iscsi"
	"github.com/keelson-os/keelson/services/workload/nfslocks"
	"github.com/keelson-os/keelson/services/workload/shutdown"
	"github.com/keelson-os/keelson/services/workload/volumecapture"
)

// wiring joins the services. It has one method for each, which hands it the other packages' outputs.
type wiring struct {
	node node

	// These are the edges of the graph. Each package declares its own in outputs.go.
	machine    machine.Outputs
	logs       logs.Outputs
	disks      disks.Outputs
	firewall   firewall.Outputs
	uplink     uplink.Outputs
	time       clock.Outputs
	hosts      hosts.Outputs
	platform   platform.Outputs
	identity   identity.Outputs
	config     nodeconfig.Outputs
	membership membership.Outputs
	peers      peerapi.Outputs
	apiproxy   apiproxy.Outputs
	kubecerts  kubecerts.Outputs
	controller controller.Outputs
	etcd       etcd.Outputs
	castore    castore.Outputs
	rollout    configrollout.Outputs
	rotation   carotation.Outputs
	backup     backup.Outputs
	volumes    volumebackup.Outputs
	podnet     podnet.Outputs
	containerd containerd.Outputs
	udev       udev.Outputs
	iscsi      iscsi.Outputs
	nfslocks   nfslocks.Outputs
	detach     detach.Outputs
	shutdown   shutdown.Outputs
	api        nodeapi.Outputs

	// Two or three services share each of these. They are not edges: nothing waits for them.
	rules        *firewall.Firewall
	backups      backup.Archiver
	copier       *backupcopies.Sender
	podStopper   *shutdown.Shutdown
	capturer     *volumecapture.Capturer
	evidence     *crashes.Evidence // nil in namespaces
	adoption     identity.Adoption
	confirmation configrollout.Confirmation
	etcdRevision atomic.Int64
}

func newWiring(n node) *wiring {
	w := &wiring{
		node: n,

		machine:    machine.NewOutputs(),
		logs:       logs.NewOutputs(),
		disks:      disks.NewOutputs(),
		firewall:   firewall.NewOutputs(),
		uplink:     uplink.NewOutputs(),
		time:       clock.NewOutputs(),
		hosts:      hosts.NewOutputs(),
		platform:   platform.NewOutputs(),
		identity:   identity.NewOutputs(),
		config:     nodeconfig.NewOutputs(),
		membership: membership.NewOutputs(),
		peers:      peerapi.NewOutputs(),
		apiproxy:   apiproxy.NewOutputs(),
		kubecerts:  kubecerts.NewOutputs(),
		controller: controller.NewOutputs(),
		etcd:       etcd.NewOutputs(),
		castore:    castore.NewOutputs(),
		rollout:    configrollout.NewOutputs(),
		rotation:   carotation.NewOutputs(),
		backup:     backup.NewOutputs(),
		volumes:    volumebackup.NewOutputs(),
		podnet:     podnet.NewOutputs(),
		containerd: containerd.NewOutputs(),
		udev:       udev.NewOutputs(),
		iscsi:      iscsi.NewOutputs(),
		nfslocks:   nfslocks.NewOutputs(),
		detach:     detach.NewOutputs(),
		shutdown:   shutdown.NewOutputs(),
		api:        nodeapi.NewOutputs(),

		rules:      firewall.New(n.Reaper.Run),
		backups:    backup.NewArchiver(n.Reaper, n.release),
		copier:     backupcopies.NewSender(),
		podStopper: shutdown.NewShutdown(),
		capturer:   volumecapture.New(n.Reaper, n.logs, n.InNamespaces),
	}
	if !n.InNamespaces {
		w.evidence = crashes.NewEvidence(n.BootID)
		w.podStopper.Flush = detach.Flush
		n.Slots.Say = n.say
		n.Slots.Watchdog = n.watchdog
		n.DiskKeys.Say = n.say
		if n.Platform != nil {
			n.Platform.Say = n.say
		}
		if n.Mirror != nil {
			n.Mirror.Say = n.say
		}
	}
	return w
}
