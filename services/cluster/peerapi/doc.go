// Package peerapi is the protocol that nodes speak to each other, on [layout.PeerPort]. It works without etcd, because
// it is how the members of etcd find each other. [Node] makes the calls, and [Server] answers them.
//
// # Connections
//
// A connection is TLS 1.3 with a certificate on each side, and the ALPN name "keelson-peer/1". It carries one call.
// Each message is one line of JSON: the caller sends a request, and the server sends a reply. A request may have 32
// KiB, and a reply 16 MiB. Only "follow", "capture" and "copy" go on after the reply.
//
// A reply that reports a failure has one of two fields. "refusal" is a [membership.Refusal], which asking again will
// not fix. "error" is the text of any other failure, which may pass. Either may come with a reason code.
//
// # Calls
//
//	call         from, to                request              reply
//	join         new machine, controller token, proof, name   proof, welcome, update, settings
//	readmit      member, controller      machine, revocations welcome, update, settings
//	follow       member, controller      records, revocations update, and then a stream of updates
//	knock        controller, member                           controllers, if the caller's list is old
//	secrets      member of etcd, another                      secrets: the cluster key and the CAs
//	credentials  member, controller      keys                 credentials: certificates for Kubernetes
//	settings     member, controller      report               settings: its part of the configuration
//	certify      member, controller      step                 certified: its certificate, from the new CA
//	took-step    member, controller      step
//	time         member, controller                           time, for a node with no time server
//	capture      controller, member                           nothing, and then the frames of package capturelink
//	copy         controller, member      offer                wanted; if so the backup is sent, and gets a reply
//
// Every request but "join", "readmit" and "knock" also has the caller's name, the ID of its boot, and the revision of
// its list of members. "join" and "follow" have the caller's release.
//
// In "join", the machine has only a token: an ID, a secret, and the hash of the cluster's node CA. It checks that the
// server's certificate comes from that CA and says "controller". Each side then proves that it knows the secret, in a
// way that holds only for this TLS connection. The comment of package membership says what happens next.
//
// Every node keeps a "follow" open to every controller. The reply is the controller's whole [membership.Update],
// without the members if the caller has them already. From then on the controller sends each change, and the node sends
// new records of addresses. So each controller knows which nodes are alive, and each node knows which apiservers work.
// The kernel's keep-alives find a dead peer within three seconds, and an idle connection wakes no process.
//
// A controller whose address has changed cannot be found by those who follow it. It therefore sends "knock" to every
// member that is not connected, and the member answers by following the caller's address. A node that
// reaches no controller at all sends "follow" to the cluster's endpoint, and hangs up once it has the records. Only
// that and "join" pass a load balancer, which may hide the caller's address.
//
// # Who is trusted
//
// TLS only proves that each side has its key. A server accepts a caller whose name and key are in its list of members.
// It tells an unknown caller that it was removed only if its own list is newer than the caller's. It refuses a second
// machine with the key of one that is connected, which is a clone.
//
// A caller trusts a server that its own list shows as a member of etcd. A controller also signs itself a certificate
// that says "controller" and has the revision of its list, which only a holder of the cluster key can do. A caller
// trusts that if the revision is newer than its own, or if it reaches no controller that has a quorum, since all that
// it knew may have been replaced while it was off.
//
// A member takes "capture" and "copy" only from a node that its own list shows as a member of etcd, and only for as
// long as it does.
//
// # Compatibility
//
// Nodes of different releases talk to each other during an upgrade. A field may be added if a node that ignores it, or
// that never sends it, stays safe. No field may be renamed, and no decision may rest on the text of an error.
package peerapi
