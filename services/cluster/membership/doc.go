// Package membership records which nodes belong to the cluster, and at which addresses they can be reached.
//
// # Who belongs
//
// The list of members is in etcd, under /keelson/membership/:
//
//	members/NAME  a "keelson-member" document: see [Member]
//	tokens/ID     a "keelson-token" document: see [Token]
//	keys          a "keelson-keys" document: see [Keys]
//	revision      empty, and written last by every change
//
// A [Store] makes each change as one transaction that compares the revision of the last key. All changes therefore
// have one order, on which every controller agrees. A change only records what is wanted, such as "this node is to be
// a controller". The [Reconciler] then carries it out one write at a time. It decides each write from what etcd holds,
// so a crash between any two loses nothing.
//
// # Where members are
//
// Addresses are not in etcd, because etcd could not start without them. Each member signs a numbered [Record] of its
// own address, and any node may pass it on. Nothing is written while nothing changes.
//
// Every node, worker or controller, keeps the members and the records in a [Cache], and saves them on its state
// partition as a "keelson-roster" document. Controllers fill their caches from etcd, and send every change to all
// other nodes: see package peerapi. [OpenCache] says what a node does when the file is gone.
//
// # How a controller joins
//
// The names in quotes are those of services, as "keelson services" lists them.
//
//  1. An admin makes a token that grants the role of a controller ([Store.CreateToken]). The new machine gets the token
//     and the addresses of some controllers in its seed.
//  2. The machine's "identity" makes a key and sends the call "join" to one of those controllers (peerapi.Join). Each
//     side proves that it knows the token's secret. The controller adds a [Member] with the machine's name, key and
//     roles ([Store.Admit]), and answers with a certificate, the list of members and the node's settings. The machine
//     saves them. It is now a member, but it is not in etcd and holds none of the cluster's secrets.
//  3. The new node's "follower" connects to every controller, and sends the record of its address. Its "membership"
//     holds Kubernetes back, and shows "waiting for a vote in etcd".
//  4. "steward" runs the [Reconciler] on the controller that leads etcd. It sees a connected member that has the role
//     but is not in etcd, and adds it to etcd as a learner, which does not count towards the quorum. It adds one
//     learner at a time, and none during a rotation of the CAs. In a second step it writes the ID that etcd chose to
//     [Member.EtcdID].
//  5. That change reaches the new node's cache. "membership" saves it, and then provides the ID to the service graph.
//  6. The ID restarts "seat" (package controller), which fetches the cluster key and the CAs from another controller
//     with the call "secrets", and saves them. A controller gives them only to a member that has the role and an ID.
//  7. With the secrets, "consensus" (package etcd) issues its certificates and starts etcd, which copies the data from
//     the leader.
//  8. The reconciler keeps asking etcd to promote the learner. etcd agrees once the learner has caught up, and the
//     reconciler then sets [Member.Voter].
//  9. When that reaches the new node, "membership" provides [Roles] with the control plane, and the node starts its
//     apiserver, its scheduler, its controller-manager and its kubelet.
//
// A worker stops after step 3, and starts its kubelet at once. A worker that is given the role later
// ([Store.SetRoles]) goes on from step 4.
//
// # How a controller leaves
//
// [Store.SetRoles] and [Store.Remove] take the role away, unless etcd would lose its quorum. The reconciler removes the
// member from etcd and clears its ID. If it runs on that very node, it first moves etcd's leadership to another. The
// node's "seat" then saves etcd's data as a backup, and erases the data and the secrets. For a member that is removed
// altogether, the reconciler last deletes its Node from Kubernetes and its entry here.
//
// # The restart lock
//
// Whatever stops a controller's etcd on purpose first calls [Cache.TakeLock]. The lock is not in etcd, which takes no
// writes when it is full, and whose leases say nothing of a holder that is rebooting. It is part of [Presence]:
//
//  1. A controller that sees no other claim, and that the quorum can spare, announces a [Claim].
//  2. Every other controller answers by listing the claim in [Presence.Heard].
//  3. The claimant holds the lock once all that work have answered, if none has a claim of its own and the quorum can
//     still spare it. Of two that claim at once, the later by name gives way.
//
// A controller's claim and its answers travel in one ordered stream, so of two claimants at least one sees the other's
// claim, or else counts the other as down. The others remember a claim until its controller's etcd is part of the
// quorum again, which etcd reports only after it has applied a write of its own, and so has caught up. They forget it
// when that controller loses its vote, and after [lockLimit]. The count of the quorum never ends, though.
//
// # Recovery epochs
//
// A restore, or a recovery from a lost quorum, starts a new recovery epoch: etcd's revision jumps far ahead, and one
// controller is etcd's only member. Every node takes the list with the higher revision. A controller that returns from
// an earlier epoch therefore gives up its data and joins again, and a watch from that time is told that its revision is
// gone. Such a node first hands over the revocations that it knows, so that a restore does not let a revoked user or
// node back in: see [Store.MergeRevocations].
package membership
