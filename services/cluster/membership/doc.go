// Package membership is who belongs to the cluster, and where they are.
//
// Who belongs is decided in etcd, under /keelson/membership/:
//
//	members/NAME  a "keelson-member" document: see [Member]
//	tokens/ID     a "keelson-token" document: see [Token]
//	keys          a "keelson-keys" document: see [Keys]
//	revision      empty, and written last by every change
//
// Each change is one transaction on the last key's revision, so all changes
// have one order, on which every controller agrees. A change only records what
// is wanted. The [Steward] then carries it out one write at a time, each
// decided from what etcd holds, so a crash between any two loses nothing.
//
// Where members are is not in etcd, which could not start without knowing it.
// Each member signs a numbered [Record] of its address, and any may pass it on.
// Nothing is written while nothing changes.
//
// A restore, or a recovery from lost quorum, begins an era: etcd's revision jumps far ahead, and one
// controller alone has a seat. Every node takes the roster with the later revision, so whoever returns from an
// earlier era gives way, and a watcher from then is told that its revision is gone.
//
// A node from an earlier era first hands over its revocations, so that those stay in force: see [Store.Uphold].
//
// Every node keeps members and records in a [Book], and on disk as a "keelson-roster" document.
// [OpenBook] says what a node does that has lost it.
package membership
