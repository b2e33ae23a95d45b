package main

import (
	"slices"

	"github.com/keelson-os/keelson/base/graph"
)

// services is the boot sequence. The order is only for the reader: each service starts as soon as the values that it
// needs are there. The files wire_*.go say which values those are.
func (n node) services() ([]graph.Service, error) {
	w := newWiring(n)

	// Mount ephemeral storage, load drivers, unlock the disk, and mount its state and data partitions.
	machine := n.Services(w.machine, n.logs, n.power)
	machine = append(machine,
		w.savedLogs(),
		w.recoveryToken(),
		w.diskKeys(),
		w.furtherDisks(),
		w.sysctls(),
	)
	if !n.InNamespaces {
		machine = append(machine,
			w.crashReports(),
			w.updateTrial(),
			w.reservedResources(),
			w.etcdDiskKeys(),
		)
	}
	machine = graph.InGroup("Machine", machine...)

	// Close the firewall, bring up the links, choose the node's address, and set the clock.
	network := graph.InGroup("Network",
		w.baseFirewall(),
		w.links(),
		w.address(),
		w.clock(),
		w.hostsFile(),
		w.fullFirewall(),
	)

	// Find out who the node is, and what it is set to. A new node starts a cluster or joins one here.
	identity := graph.InGroup("Identity and configuration",
		w.seed(),
		w.nodeIdentity(),
		w.nodeCertificate(),
		w.storedConfig(),
		w.pulledConfig(),
		w.configRepair(),
	)

	// Learn who else belongs to the cluster, and get from a controller what Kubernetes needs.
	cluster := graph.InGroup("Cluster",
		w.memberCache(),
		w.peerClient(),
		w.peerServer(),
		w.ownerKeys(),
		w.rotationSteps(),
		w.apiserverProxy(),
		w.kubernetesCertificates(),
	)

	// Run etcd, and all that is kept in it. On a worker these are off.
	controller := graph.InGroup("Controller",
		w.controllerSecrets(),
		w.etcdDisk(),
		w.etcdMember(),
		w.etcdMaintenance(),
		w.caStore(),
		w.memberReconciler(),
		w.configRollout(),
		w.caRotation(),
		w.scheduledBackups(),
		w.virtualIP(),
	)

	// Prepare what the kubelet needs.
	pods := graph.InGroup("Pods",
		w.podBridge(),
		w.podRoutes(),
		w.containerRuntime(),
		w.registries(),
		w.imageCheck(),
		w.stopFirstPods(),
		w.stopOtherPods(),
	)

	// Start the one process of all of Kubernetes' components. It runs a graph of its own: see kubernetes/.
	kubernetes := graph.InGroup("Kubernetes", w.kubernetesProcess())

	// The node API needs nothing, so it answers from the start, whatever else is broken.
	management := graph.InGroup("Management",
		w.nodeAPI(),
		w.metricsEndpoint(),
		w.logForwarding(),
	)

	// These were added to the image when it was built.
	added, err := w.extras()
	if err != nil {
		return nil, err
	}
	extras := graph.InGroup("Extras", added...)

	return slices.Concat(machine, network, identity, cluster, controller, pods, kubernetes, management, extras), nil
}
