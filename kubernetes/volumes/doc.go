// Package volumes gives claims local volumes: folders with a quota, on a node's data partition or on a further disk.
//
// A node may not write PersistentVolumes, or a stolen one could have any path
// on any other mounted. So the lead controller writes them, and each node makes
// its folders match. It answers in an annotation of its Node, a
// "keelson-volumes" document, which says what room it has and what it has done.
//
// A folder is deleted only when its PersistentVolume says so, never because that is missing.
package volumes

import (
	"path/filepath"

	corev1 "k8s.io/api/core/v1"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
)

const (
	provisioner = "keelson.io/local"
	// className is the default class, and begins the name of a further disk's.
	className = "local"
	// diskParameter names a further disk in a class.
	diskParameter = "disk"

	// machineLabel holds the ID of a volume's machine, so that another one with its name does not take it for its own.
	machineLabel   = "keelson.io/machine"
	diskAnnotation = "keelson.io/disk"
	// madeAnnotation keeps a folder that was lost with its disk from being made afresh, empty.
	madeAnnotation   = "keelson.io/made"
	deleteAnnotation = "keelson.io/delete"
	reportAnnotation = "keelson.io/volumes"
)

// deleted is a volume's size once its folder is gone.
const deleted = -1

type report struct {
	// Room is how much may be claimed on each disk. The data partition has no name.
	Room map[string]int64 `json:"room"`
	// Sizes are the limits in force, by volume.
	Sizes map[string]int64 `json:"sizes"`
}

var reportFormat = durable.Format[report]{Name: "keelson-volumes", Version: 1}

// folder holds a disk's volumes.
func folder(disk string) string {
	if disk == "" {
		return layout.Volumes
	}
	return filepath.Join(layout.FurtherDisks, disk, filepath.Base(layout.Volumes))
}

func sizeOf(list corev1.ResourceList) int64 { return list.Storage().Value() }
