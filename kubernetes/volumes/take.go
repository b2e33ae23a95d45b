package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// takeOrphan renames the orphan that a volume asks for, unless the volume has its directory. dir holds the volumes of
// its disk, and all are this node's.
func takeOrphan(dir string, v *corev1.PersistentVolume, all []*corev1.PersistentVolume) error {
	name, asks := v.Annotations[localpv.TakesAnnotation]
	if !asks {
		return nil
	}
	orphan, path := filepath.Join(dir, name), filepath.Join(dir, v.Name)
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	namesIt := func(other *corev1.PersistentVolume) bool {
		return other.Name == name && localpv.PlaceOf(other).Disk == localpv.PlaceOf(v).Disk
	}
	isName := len(validation.IsDNS1123Subdomain(name)) == 0 && !strings.HasSuffix(name, recordSuffix)
	if !isName || slices.ContainsFunc(all, namesIt) {
		return fmt.Errorf("it asks for the directory %q, which is no orphan", name)
	}
	// The record goes first: the PersistentVolume can write it again, and none is left with no directory.
	err := os.Rename(orphan+recordSuffix, path+recordSuffix)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err = atomicfile.Rename(orphan, path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It has been erased, or else the next step says that it is missing.
	}
	return err
}
