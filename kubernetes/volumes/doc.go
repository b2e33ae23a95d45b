// Package volumes gives claims local volumes: folders with a quota, on a node's data partition or on a further disk.
//
// A node may not write PersistentVolumes, or a stolen one could have any path
// on any other mounted. So the lead controller writes them, and each node makes
// its folders match. It answers in an annotation of its Node, a
// "keelson-volumes" document, which says what room it has and what it has done.
// Package localpv has those labels and documents.
//
// A folder is erased only when its PersistentVolume says so, never because that is missing. The lead controller writes
// that mark once a deleted claim's volume has been kept for a week, or when its space is needed. It writes on the
// version that it read, so of an erasure and an undelete only one can succeed.
package volumes

import corev1 "k8s.io/api/core/v1"

func sizeOf(list corev1.ResourceList) int64 { return list.Storage().Value() }
