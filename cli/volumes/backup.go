package volumes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"filippo.io/age"
	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// InBackup returns the volumes that the cluster had at a backup. It reads a copy of its snapshot, in a temporary file.
func InBackup(backup io.Reader, fileKey []byte) (localpv.Inventory, error) {
	in, err := backupfile.NewReader(backup)
	if err != nil {
		return localpv.Inventory{}, err
	}
	snapshot, err := outfile.Nameless()
	if err != nil {
		return localpv.Inventory{}, err
	}
	defer snapshot.Close()
	if _, err := in.Open(age.NewInjectedFileKeyIdentity(fileKey), snapshot); err != nil {
		return localpv.Inventory{}, err
	}
	// Every cluster has namespaces, so they show that Kubernetes' objects are there at all.
	stored, err := readSnapshot(snapshot, "/registry/minions/", "/registry/persistentvolumes/",
		"/registry/persistentvolumeclaims/", "/registry/namespaces/")
	if err != nil {
		return localpv.Inventory{}, err
	}
	if len(stored) == 0 {
		return localpv.Inventory{}, errors.New("it holds none of Kubernetes' objects, as with an external etcd")
	}
	return decodeInventory(stored)
}

func decodeInventory(stored map[string][]byte) (localpv.Inventory, error) {
	var nodes []corev1.Node
	var volumes []corev1.PersistentVolume
	var claims []corev1.PersistentVolumeClaim
	for key, value := range stored {
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode(value, nil, nil)
		if err != nil {
			return localpv.Inventory{}, fmt.Errorf("%s is encrypted or damaged", key)
		}
		switch o := object.(type) {
		case *corev1.Node:
			nodes = append(nodes, *o)
		case *corev1.PersistentVolume:
			volumes = append(volumes, *o)
		case *corev1.PersistentVolumeClaim:
			claims = append(claims, *o)
		}
	}
	return localpv.Take(nodes, volumes, claims), nil
}

// readSnapshot returns the last value of each key that has one of the prefixes. It closes the file.
func readSnapshot(file *os.File, prefixes ...string) (values map[string][]byte, err error) {
	// bbolt maps the file, and trusts what it finds there.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			values, err = nil, fmt.Errorf("etcd's data in it is damaged: %v", cause)
		}
	}()
	opened := func(string, int, os.FileMode) (*os.File, error) { return file, nil }
	db, err := bbolt.Open(file.Name(), 0, &bbolt.Options{ReadOnly: true, OpenFile: opened})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	values = map[string][]byte{}
	err = db.View(func(tx *bbolt.Tx) error {
		return replay(tx.Bucket([]byte("key")), prefixes, values)
	})
	return values, err
}

// replay applies etcd's changes to values, in the order of their revisions.
func replay(changes *bbolt.Bucket, prefixes []string, values map[string][]byte) error {
	// etcd keeps each change under its revision, of 17 bytes. A deletion's has a "t" after that.
	const revisionSize = 17
	return changes.ForEach(func(revision, stored []byte) error {
		var change mvccpb.KeyValue
		if err := proto.Unmarshal(stored, &change); err != nil {
			return err
		}
		for _, prefix := range prefixes {
			if bytes.HasPrefix(change.Key, []byte(prefix)) {
				values[string(change.Key)] = change.Value
			}
		}
		if len(revision) > revisionSize {
			delete(values, string(change.Key))
		}
		return nil
	})
}
