// Package pki makes and checks the cluster's certificates, and seals its CAs for storage.
//
// A cluster has five CAs:
//
//	node             signs the node API's certificates
//	etcd             signs etcd's members and clients
//	kubernetes       signs Kubernetes' servers, components and users
//	front-proxy      signs the aggregation layer's client
//	service-account  signs tokens; its certificate only carries the key
//
// Package castore keeps them in etcd, and package carotation replaces them. A CA's private key is sealed by
// AES-256-GCM with the [ClusterKey], which is never in etcd.
//
// All keys are ECDSA P-256, but for the RSA key that signs tokens: see [CA.RSAKey].
// CAs are valid from 1970 to 9999, so that no wrong clock can invalidate them.
package pki
