// Package carotation replaces the cluster's CAs, and its cluster key, while the cluster runs.
//
// A rotation has three stages:
//
//	trust-both  every node trusts the old CA and the new one, and the old one still signs
//	issue-new   the new CA signs, and every node gets new certificates
//	drop-old    no node trusts the old CA any more
//
// The [Driver] on etcd's leader commits each stage, in one transaction with the CAs, once every member has taken the
// stage before. So no node ever meets a certificate that it does not trust yet. A node that is switched off holds the
// rotation up, instead of being left behind.
//
// The [Participant] on each node takes a step by saving the new CAs and its new certificate, and then restarting the
// service "trust", and with it everything that uses a CA. Upstream cannot reload etcd's CAs or the service accounts'
// keys, and one way for all is easier to trust than one for each. The node reports the step once it works again.
// Controllers take a step one at a time, and all other nodes after them. Nothing is remembered except in etcd and in
// those files, so any part can be cut short and done again.
//
// No member is added to etcd during a rotation. A controller that joins meanwhile takes the steps as a worker does.
//
// A new cluster key reaches each controller in an envelope that only that controller's own key opens. It is never
// sealed with the old cluster key, which may be in the wrong hands.
package carotation
