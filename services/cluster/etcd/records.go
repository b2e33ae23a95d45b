package etcd

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/base/atomicfile"
)

const ownPrefix = "/keelson/"

// records holds the keys of a database that have not been deleted.
type records struct {
	Summary
	latest map[string]checksum
}

// A checksum covers the record which one revision wrote.
type checksum struct {
	Revision mvcc.Revision
	CRC      uint32
}

// readRecords decodes what etcd would decode as it starts. A malformed revision is a panic.
func readRecords(path string) (records, error) {
	r := records{latest: map[string]checksum{}}
	r.Values, r.Revisions = map[string][]byte{}, map[string]int64{}
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return r, err
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) error {
		keys, leases := tx.Bucket(schema.Key.Name()), tx.Bucket(schema.Lease.Name())
		if keys == nil { // etcd was stopped during its first start
			return nil
		}
		if leases == nil {
			return errors.New("the database has keys, and no place for leases")
		}
		if err := keys.ForEach(r.add); err != nil {
			return err
		}
		return leases.ForEach(func(id, record []byte) error {
			if err := proto.Unmarshal(record, &leasepb.Lease{}); err != nil {
				return fmt.Errorf("the lease %x: %w", id, err)
			}
			return nil
		})
	})
	return r, err
}

// add takes the records in the order of their revisions.
func (r *records) add(revisionKey, record []byte) error {
	revision := mvcc.BytesToRev(revisionKey)
	r.Revision = revision.Main
	if len(record) == 0 { // a restore records its jump in revisions this way
		return nil
	}
	var kv mvccpb.KeyValue
	if err := proto.Unmarshal(record, &kv); err != nil {
		return fmt.Errorf("the record of revision %d: %w", revision.Main, err)
	}
	key := string(kv.Key)
	if mvcc.IsTombstone(revisionKey) {
		delete(r.latest, key)
		delete(r.Values, key)
		delete(r.Revisions, key)
		return nil
	}
	if kv.ModRevision != revision.Main || key == "" {
		return fmt.Errorf("the record of revision %d holds revision %d of %q", revision.Main, kv.ModRevision, key)
	}
	// The fields count, and not their encoding, which another member or release may have made.
	fields := fmt.Appendf(nil, "%q %d %d %d", key, kv.CreateRevision, kv.Version, kv.Lease)
	r.latest[key] = checksum{revision, crc32.Update(crc32.ChecksumIEEE(fields), crc32.IEEETable, kv.Value)}
	if bytes.HasPrefix(kv.Key, []byte(ownPrefix)) {
		r.Values[key], r.Revisions[key] = kv.Value, revision.Main
	}
	return nil
}

// sumsFile lies in the member's directory, so that it is moved, rolled back and replaced with the database.
const sumsFile = "keelson-sums.json"

type sums struct {
	// Cluster is etcd's ID for it.
	Cluster uint64 `json:"cluster"`
	// Packed has 20 bytes for each key, big-endian: the two parts of its revision, and a CRC-32.
	Packed []byte `json:"packed"`
}

var sumsFormat = atomicfile.Format[sums]{Name: "keelson-sums", Version: 1}

// compare returns a key that differs from its checksum in a file. With none, it notes the present checksums there.
func (r records) compare(path string, cluster uint64) (changed string, err error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	last, err := sumsFormat.Decode(data)
	if errors.Is(err, atomicfile.ErrNewer) {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	if err != nil || last.Cluster != cluster {
		last = sums{} // this examination is then the first
	}
	noted := map[mvcc.Revision]uint32{}
	for packed := range slices.Chunk(last.Packed, binary.Size(checksum{})) {
		var sum checksum
		if _, err := binary.Decode(packed, binary.BigEndian, &sum); err == nil {
			noted[sum.Revision] = sum.CRC
		}
	}
	next := sums{Cluster: cluster}
	for key, sum := range r.latest {
		if crc, known := noted[sum.Revision]; known && crc != sum.CRC {
			return key, nil
		}
		if next.Packed, err = binary.Append(next.Packed, binary.BigEndian, sum); err != nil {
			return "", err
		}
	}
	return "", sumsFormat.Save(path, next)
}
