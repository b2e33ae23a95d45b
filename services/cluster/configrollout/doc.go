// Package configrollout changes a cluster's configuration as a transaction.
//
// It is kept in etcd, under /keelson/config/:
//
//	head          a "keelson-rollout" document: see [Head]
//	files/NUMBER  a "keelson-revision" document: a whole configuration, sealed by the cluster key
//	consents/NUMBER  a "keelson-consent" document: the objects of add-ons that may be deleted under that revision
//	reports/NODE  a "keelson-report" document, only during a rollout
//
// The head says which revision each node is to have. etcd's leader moves it on
// one wave at a time, deciding from what etcd holds, so another can take over at any point.
// Each node pulls its own part, gives it a trial, and reports. If one undoes it, the
// others are taken back in the same waves. Nothing is written between rollouts.
package configrollout
