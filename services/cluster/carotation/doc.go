// Package carotation replaces the cluster's roots while it runs.
//
// A rotation has three stages: both roots are trusted, the new one signs, and the old one is dropped.
// etcd's leader commits each, in one transaction with the authorities, once every member has taken
// the one before. So no node ever meets a certificate that it does not trust yet, and a node that is
// off holds the rotation up instead of being left behind.
//
// A node takes a step by saving what it is to hold, its identity last, and restarting the
// service "trust", and with that all that holds a root. Upstream cannot reload etcd's authorities or
// the service accounts' keys, and one way for all is easier to trust than one for each. It records
// the step once it works again. Nothing is remembered but in etcd and in those files, so any of it
// can be cut off and done again.
//
// No seat in etcd is given during a rotation. A controller that joins meanwhile takes the steps as a worker does.
//
// A new cluster key travels in an envelope for each controller's own key, and never under the old one.
package carotation
