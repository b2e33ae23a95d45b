package main

import (
	"slices"

	"github.com/keelson-os/keelson/base/graph"
)

// services is the boot sequence. The order is only for the reader: each service starts as soon as the values that it
// needs are there. The files wire_*.go say which values those are. The comment on each line is the name that
// "keelson services" shows.
func (n node) services() ([]graph.Service, error) {
	w := newWiring(n)

	// Mount ephemeral storage, load drivers, unlock the disk, and mount its state and data partitions.
	machine := n.Services(w.machine, n.logs, n.power)
	machine = append(machine,
		w.savedLogs(),     // logs
		w.recoveryToken(), // recovery-token
		w.diskKeys(),      // custody
		w.furtherDisks(),  // disks
		w.sysctls(),       // tuning
	)
	if !n.InNamespaces {
		machine = append(machine,
			w.crashReports(),      // crashes
			w.watchdogSettings(),  // watchdog
			w.trimming(),          // trim
			w.updateTrial(),       // slots
			w.reservedResources(), // reserve
			w.etcdDiskKeys(),      // etcd-keys
		)
	}
	machine = graph.InGroup("Machine", machine...)

	// Close the firewall, bring up the links, choose the node's address, and set the clock.
	network := graph.InGroup("Network",
		w.baseFirewall(), // firewall-base
		w.links(),        // network
		w.keptLeases(),   // leases
		w.address(),      // address
		w.clock(),        // clock
		w.hostsFile(),    // hosts
		w.fullFirewall(), // firewall
	)

	// Find out who the node is, and what it is set to. A new node starts a cluster or joins one here.
	identity := graph.InGroup("Identity and configuration",
		w.detectedPlatform(), // platform
		w.platformDuties(),   // platform-duties
		w.seed(),             // seed
		w.nodeIdentity(),     // identity
		w.nodeCertificate(),  // trust
		w.storedConfig(),     // settings
		w.pulledConfig(),     // config
		w.configRepair(),     // settings-repair
	)

	// Learn who else belongs to the cluster, and get from a controller what Kubernetes needs.
	cluster := graph.InGroup("Cluster",
		w.memberCache(),            // membership
		w.peerClient(),             // follower
		w.peerServer(),             // peer-api
		w.ownerKeys(),              // owner-keys
		w.rotationSteps(),          // rotation
		w.apiserverProxy(),         // relay
		w.kubernetesCertificates(), // credentials
	)

	// Run etcd, and all that is kept in it. On a worker these are off.
	controller := graph.InGroup("Controller",
		w.controllerSecrets(), // seat
		w.etcdDisk(),          // etcd-disk
		w.etcdMember(),        // consensus
		w.etcdMaintenance(),   // etcd-upkeep
		w.caStore(),           // pki
		w.memberReconciler(),  // steward
		w.disposal(),          // disposal
		w.configRollout(),     // rollout
		w.caRotation(),        // rotator
		w.scheduledBackups(),  // backups
		w.volumeBackups(),     // volume-backups
		w.backupCopies(),      // backup-copies
		w.virtualIP(),         // virtual-ip
	)

	// Prepare what the kubelet needs.
	pods := graph.InGroup("Pods",
		w.podBridge(),        // pod-network
		w.podRoutes(),        // mesh
		w.containerRuntime(), // containerd
		w.registries(),       // registries
		w.imageCheck(),       // image-check
		w.stopFirstPods(),    // pod-shutdown
		w.stopOtherPods(),    // pods
		w.volumeCapture(),    // volume-capture
	)
	if !n.InNamespaces {
		pods = append(pods, graph.InGroup("Pods",
			w.blockDevices(),   // udev
			w.iscsiInitiator(), // iscsi
			w.nfsLocks(),       // nfs-locks
			w.volumeShutdown(), // volume-shutdown
		)...)
	}

	// Start the one process of all of Kubernetes' components. It runs a graph of its own: see kubernetes/.
	kubernetes := graph.InGroup("Kubernetes", w.kubernetesProcess())

	// The node API needs nothing, so it answers from the start, whatever else is broken.
	management := graph.InGroup("Management",
		w.nodeAPI(),         // node-api
		w.metricsEndpoint(), // metrics
		w.logForwarding(),   // log-forwarding
	)

	// These were added to the image when it was built.
	added, err := w.extras()
	if err != nil {
		return nil, err
	}
	extras := graph.InGroup("Extras", added...)

	return slices.Concat(machine, network, identity, cluster, controller, pods, kubernetes, management, extras), nil
}
