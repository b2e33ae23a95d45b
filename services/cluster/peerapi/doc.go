// Package peerapi is what nodes say to each other, at [layout.PeerPort].
//
// A connection is TLS 1.3 with a certificate on each side, and the ALPN name
// "keelson-peer/1". It carries one call, as lines of JSON: a [request], and a
// [reply]. After the reply to "follow", both sides go on sending updates.
//
//	join         a stranger and a controller prove a token to each other
//	follow       a member stays in touch with a controller
//	knock        a controller asks a member that it misses to follow it
//	secrets      a member with a seat in etcd gets what it needs to take it
//	credentials  a member gets Kubernetes' certificates for its keys
//	settings     a member reports on the configuration, and gets its part of it
//	certify      a member gets its certificate anew, in a rotation
//	took-step    it says that it works again after that
//	time         a member with no time server asks what time it is
//
// Every node follows every controller. So each controller knows who is alive,
// and each node which apiservers work. The kernel's keep-alives find a dead
// peer within three seconds, and an idle connection wakes no process.
//
// A node is known by the key that the roster lists for it. A certificate that says "controller",
// which only a holder of the cluster key can make, is believed too: by a node that has
// lost all of its controllers, and by one whose roster is older than the revision that it names.
package peerapi
