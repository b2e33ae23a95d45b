package main

import (
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/apiproxy"
	"github.com/keelson-os/keelson/services/cluster/backupcopies"
	"github.com/keelson-os/keelson/services/cluster/carotation"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/cluster/ownerkeys"
	"github.com/keelson-os/keelson/services/cluster/peerapi"
)

func (w *wiring) memberCache() graph.Service {
	return membership.Tracker{
		Identity:    w.identity.Identity,
		Network:     w.uplink.State,
		MemberCache: w.membership.Cache,
		EtcdID:      w.membership.EtcdID,
		Roles:       w.membership.Roles,
		Hosts:       w.membership.Hosts,
		Mesh:        w.membership.Mesh,
	}.Service()
}

func (w *wiring) peerClient() graph.Service {
	return peerapi.Follower{
		BootID:      w.node.BootID,
		Release:     w.node.release,
		Identity:    w.identity.Identity,
		MemberCache: w.membership.Cache,
		Platform:    w.platform.Platform,
		Instance:    w.platform.Instance,
		Names:       w.config.Names,
		Kubernetes:  w.config.Kubernetes,
		Node:        w.peers.Node,
	}.Service()
}

func (w *wiring) peerServer() graph.Service {
	return peerapi.API{
		Node:              w.peers.Node,
		ControllerSecrets: w.controller.Secrets,
		Store:             w.controller.Store,
		Copies:            &backupcopies.Shelf{Dir: layout.BackupCopies},
		PKI:               w.castore.PKI,
		Config:            w.rollout.Store,
		Names:             w.config.Names,
		Capture:           w.capturer.Serve,
	}.Service()
}

func (w *wiring) ownerKeys() graph.Service {
	return ownerkeys.Sync{
		DiskKeys:    w.node.DiskKeys,
		Identity:    w.identity.Identity,
		Recoverable: w.machine.Recoverable,
		MemberCache: w.membership.Cache,
	}.Service()
}

func (w *wiring) rotationSteps() graph.Service {
	return carotation.Participant{
		Services:          w.node.view,
		Current:           w.identity.Current,
		Peers:             w.peers.Node,
		ControllerSecrets: w.controller.Secrets,
		Rotator:           w.rotation.Rotator,
	}.Service()
}

func (w *wiring) apiserverProxy() graph.Service {
	return apiproxy.Service(w.membership.Cache, w.membership.Roles, w.apiproxy.Open)
}

func (w *wiring) kubernetesCertificates() graph.Service {
	return kubecerts.Issuer[*peerapi.Node]{
		Identity:          w.identity.Current,
		ControllerSecrets: w.controller.Secrets,
		Roles:             w.membership.Roles,
		Address:           w.uplink.Address,
		Epoch:             w.time.Epoch,
		Network:           w.uplink.State,
		Names:             w.config.Names,
		PKI:               w.castore.PKI,
		Signer:            w.peers.Node,
		Dir:               w.kubecerts.Dir,
		Addresses:         w.kubecerts.Addresses,
	}.Service(layout.KubeCredentials)
}
