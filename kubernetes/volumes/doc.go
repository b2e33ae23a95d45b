// Package volumes gives claims local volumes: directories with a quota, on a node's data partition or on a further
// disk.
//
// The work has two sides. A node may not write PersistentVolumes, because a stolen one could then have any path on any
// other node mounted. So the active controller writes them, in [Provisioner]. Each node makes its directories match
// them, in [Service], and answers in an annotation of its Node, which says what room it has and what it has done.
// Package localpv defines those labels and annotations.
//
// A directory is erased only when its PersistentVolume has the annotation that asks for that, and never because the
// PersistentVolume is missing. When a claim is deleted, its volume is "kept". The active controller asks for its
// erasure after a week, or earlier if it must "give way" because its space is needed. It writes on the version that it
// read, so an erasure and an undelete cannot both succeed.
package volumes

import corev1 "k8s.io/api/core/v1"

func sizeOf(list corev1.ResourceList) int64 { return list.Storage().Value() }
