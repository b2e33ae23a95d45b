// Package pki keeps the cluster's authorities in etcd.
//
// Each of these keys holds a document of the format "keelson-authority":
//
//	/keelson/pki/node             signs the node API's certificates
//	/keelson/pki/etcd             signs etcd's members and clients
//	/keelson/pki/kubernetes       signs Kubernetes' servers, components and users
//	/keelson/pki/front-proxy      signs the aggregation layer's client
//	/keelson/pki/service-account  signs tokens; its certificate only carries the key
//
// A key is first written by whichever controller gets there, and after that only by package rotation. Its private
// key is sealed by AES-256-GCM with the cluster key, which is never in etcd,
// and names that key. Controllers keep a copy of all five on disk, as a
// "keelson-pki" document, so as to start before there is a quorum.
//
// All keys are ECDSA P-256. Authorities are valid from 1970 to 9999, so that no
// wrong clock can invalidate them.
package pki
