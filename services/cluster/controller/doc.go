// Package controller holds the two services that make a member a controller, and that end it.
//
// "steward" runs on every controller. It connects the node's cache of members to etcd, and on etcd's leader it runs the
// member reconciler, which adds members to etcd and removes them.
//
// "seat" runs on every node. When the node is added to etcd it fetches the cluster's secrets, without which etcd cannot
// start. When the node is removed from etcd it saves etcd's data as a backup, and erases the data and the secrets.
//
// The comment of package membership walks through the whole of a controller's joining and leaving.
package controller
