// Package configrollout changes a cluster's configuration so that it takes effect on all nodes or on none.
//
// The configuration is kept in etcd, under /keelson/config/:
//
//	head             a "keelson-rollout" document: see [Head]
//	files/NUMBER     a "keelson-revision" document: a configuration, sealed with the cluster key
//	consents/NUMBER  a "keelson-consent" document: the objects of add-ons that may be deleted under that revision
//	reports/NODE     a "keelson-report" document: how far a node has come in the latest rollout
//	turn             no content: the change that has written it last may write and delete pieces
//
// A revision has references in place of its add-ons' manifests. Those are stored in pieces under /keelson-pieces/,
// which all revisions share: see pieces.go, reference.go and collect.go.
//
// A rollout goes like this:
//
//  1. [Store.Apply] checks a new file, stores it as the next revision, and makes that the head's target.
//  2. On etcd's leader, the service "rollout" ([Driver]) adds a wave of nodes to the head. Controllers go one at a
//     time, and workers in waves that double.
//  3. Every controller tells the nodes that the head has changed. On each node the service "config" ([Puller]) asks a
//     controller for its part of the revision that the head has for it.
//  4. If that restarts any service, the node gives it a trial. It keeps the revision if all that worked before works
//     again, and otherwise undoes it. Its next pull reports the outcome. A controller first waits for the restart
//     lock, if the change restarts its etcd or could cut that off.
//  5. When a whole wave has kept the revision, the next wave follows. After the last, the target becomes the base. If a
//     node undoes it, or does not report in time, the waves go back to the base in reverse order.
//
// The driver decides from what etcd holds, so another leader can take over at any point. Nothing is written between
// rollouts.
package configrollout
