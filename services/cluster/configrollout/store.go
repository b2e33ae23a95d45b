package configrollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

const (
	headKey       = "/keelson/config/head"
	filesPrefix   = "/keelson/config/files/"
	reportsPrefix = "/keelson/config/reports/"
)

// maxRevisionSize is what fits in one value: etcd takes 1.5 MiB, and sealing adds a third.
const maxRevisionSize = config.MaxSize + config.MaxSize/10

var (
	headFormat   = atomicfile.Format[Head]{Name: "keelson-rollout", Version: 1}
	fileFormat   = atomicfile.Format[pki.Box]{Name: "keelson-revision", Version: 1}
	reportFormat = atomicfile.Format[nodeconfig.Report]{Name: "keelson-report", Version: 1}
)

// A Store is the configuration in etcd, as one controller reads and changes it.
type Store struct {
	etcd  *clientv3.Client
	cache *membership.Cache
	keys  pki.Keyring
	// planSocket is where the kubernetes process plans a change of add-ons.
	planSocket string

	mu sync.Mutex
	// files caches a few revisions, by number. A stored revision never changes.
	files map[int64]*config.File
	// lastRead has the indexes of the last new manifests, by their sums, so that a dry run spares its change the work.
	lastRead map[checksum][]document
}

// Open returns a store. If etcd has no configuration yet, bootstrap becomes revision 1, unless it is nil.
func Open(
	ctx context.Context, etcd *clientv3.Client, cache *membership.Cache, keys pki.Keyring, bootstrap *config.File,
) (*Store, error) {
	s := &Store{
		etcd:       etcd,
		cache:      cache,
		keys:       keys,
		planSocket: layout.AddonPlanSocket,
		files:      map[int64]*config.File{},
	}
	h, err := s.Head(ctx)
	switch {
	case errors.Is(err, errNoHead) && bootstrap != nil:
		err = s.storeFirst(ctx, bootstrap)
	case err == nil && h.version < cache.View().RecoveryEpoch():
		// Nodes pull only for a head that is newer than any they have seen, so a restored head is written again.
		_, err = s.commit(ctx, h)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// storeFirst stores revision 1, unless another controller has just done so.
func (s *Store) storeFirst(ctx context.Context, f *config.File) error {
	put, err := s.putFile(1, f)
	if err != nil {
		return err
	}
	first := Revision{Number: 1, Time: time.Now(), State: Applied}
	_, err = s.commit(ctx, Head{Base: 1, History: []Revision{first}}, put)
	return err
}

var errNoHead = errors.New("etcd holds no configuration yet")

// Head reads the head from etcd.
func (s *Store) Head(ctx context.Context) (Head, error) {
	reply, err := s.etcd.Get(ctx, headKey)
	if err != nil {
		return Head{}, fmt.Errorf("read the configuration from etcd: %w", err)
	}
	if len(reply.Kvs) == 0 {
		return Head{}, errNoHead
	}
	h, err := headFormat.Decode(reply.Kvs[0].Value)
	h.version = reply.Kvs[0].ModRevision
	return h, err
}

// commit writes a head, with more operations in the same transaction. It writes nothing, and returns false, if the head
// in etcd has changed since h was read.
func (s *Store) commit(ctx context.Context, h Head, more ...clientv3.Op) (bool, error) {
	return s.commitIf(ctx, h, nil, more...)
}

// commitIf is commit on further conditions.
func (s *Store) commitIf(ctx context.Context, h Head, conditions []clientv3.Cmp, more ...clientv3.Op) (bool, error) {
	value, err := headFormat.Encode(h)
	if err != nil {
		return false, err
	}
	conditions = append(conditions, h.unchanged())
	ops := append(slices.Clone(more), clientv3.OpPut(headKey, string(value)))
	reply, err := s.etcd.Txn(ctx).If(conditions...).Then(ops...).Commit()
	if err != nil {
		return false, fmt.Errorf("write the configuration to etcd: %w", err)
	}
	return reply.Succeeded, nil
}

func (h Head) unchanged() clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(headKey), "=", h.version)
}

func fileKey(number int64) string { return fmt.Sprint(filesPrefix, number) }

// putFile returns the operation that stores a revision.
func (s *Store) putFile(number int64, f *config.File) (clientv3.Op, error) {
	plain, err := encodeRevision(f)
	if err != nil {
		return clientv3.Op{}, err
	}
	if len(plain) > maxRevisionSize {
		return clientv3.Op{}, membership.Refuse(membership.Invalid,
			"with its defaults and secrets filled in, the configuration is larger than %d MiB", config.MaxSize>>20)
	}
	box, err := s.keys.Seal(fileKey(number), plain)
	if err != nil {
		return clientv3.Op{}, err
	}
	value, err := fileFormat.Encode(box)
	if err != nil {
		return clientv3.Op{}, err
	}
	return clientv3.OpPut(fileKey(number), string(value)), nil
}

// file returns a revision as it is stored, with references for its manifests. The caller must not change it.
func (s *Store) file(ctx context.Context, number int64) (*config.File, error) {
	s.mu.Lock()
	f := s.files[number]
	s.mu.Unlock()
	if f != nil {
		return f, nil
	}
	reply, err := s.etcd.Get(ctx, fileKey(number))
	if err != nil {
		return nil, fmt.Errorf("read the configuration from etcd: %w", err)
	}
	if len(reply.Kvs) == 0 {
		return nil, membership.Refuse(membership.NotFound,
			`there is no revision %d; see "keelson config history"`, number)
	}
	f, err = unsealFile(s.keys, number, reply.Kvs[0].Value)
	if err != nil {
		return nil, fmt.Errorf("revision %d: %w", number, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	const maxCached = 4
	if len(s.files) >= maxCached {
		clear(s.files)
	}
	s.files[number] = f
	return f, nil
}

func unsealFile(keys pki.Keyring, number int64, stored []byte) (*config.File, error) {
	box, err := fileFormat.Decode(stored)
	if err != nil {
		return nil, err
	}
	plain, err := keys.Unseal(fileKey(number), box)
	if err != nil {
		return nil, err
	}
	return decodeRevision(plain)
}

// Reseal seals every revision again, with the newest cluster key. That covers the pieces, whose keys are in there.
func (s *Store) Reseal(ctx context.Context) error {
	h, err := s.Head(ctx)
	if err != nil {
		return err
	}
	for _, r := range h.History {
		f, err := s.file(ctx, r.Number)
		if err != nil {
			return err
		}
		put, err := s.putFile(r.Number, f)
		if err != nil {
			return err
		}
		stillStored := clientv3.Compare(clientv3.CreateRevision(fileKey(r.Number)), ">", 0)
		if _, err := s.etcd.Txn(ctx).If(stillStored).Then(put).Commit(); err != nil {
			return err
		}
	}
	return nil
}

// InForce returns the revision that all nodes have outside a rollout, with references for its manifests. The caller
// must not change it.
func (s *Store) InForce(ctx context.Context) (*config.File, error) {
	h, err := s.Head(ctx)
	if err != nil {
		return nil, err
	}
	return s.file(ctx, h.Base)
}

func recipient(m *membership.Member) nodeconfig.Recipient {
	return nodeconfig.Recipient{Name: m.Name, Group: m.Group, Controller: m.Has(config.Controller)}
}

// Pull returns a member's part of the revision that it is to have. It stores the member's report if a rollout needs it.
func (s *Store) Pull(ctx context.Context, m *membership.Member, r nodeconfig.Report) (*nodeconfig.Assignment, error) {
	h, err := s.Head(ctx)
	if err != nil {
		return nil, err
	}
	number := h.revisionFor(m.Name)
	f, err := s.file(ctx, number)
	if err != nil {
		return nil, err
	}
	if h.Target != 0 && (number == h.Target || h.newest().State == Undoing) {
		r.Settled = r.Revision == number
		if err := s.putReport(ctx, m.Name, r); err != nil {
			return nil, err
		}
	}
	return new(nodeconfig.Assign(f, number, recipient(m))), nil
}

// putReport writes a node's report, unless etcd has the same already.
func (s *Store) putReport(ctx context.Context, node string, r nodeconfig.Report) error {
	const maxCause = 2000
	r.Cause = r.Cause[:min(len(r.Cause), maxCause)]
	value, err := reportFormat.Encode(r)
	if err != nil {
		return err
	}
	key := reportsPrefix + node
	same := clientv3.Compare(clientv3.Value(key), "=", string(value))
	if _, err := s.etcd.Txn(ctx).If(same).Else(clientv3.OpPut(key, string(value))).Commit(); err != nil {
		return fmt.Errorf("write the report to etcd: %w", err)
	}
	return nil
}

func (s *Store) reports(ctx context.Context) (map[string]nodeconfig.Report, error) {
	reply, err := s.etcd.Get(ctx, reportsPrefix, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("read the reports from etcd: %w", err)
	}
	all := map[string]nodeconfig.Report{}
	for _, entry := range reply.Kvs {
		report, err := reportFormat.Decode(entry.Value)
		if err != nil {
			return nil, err
		}
		all[strings.TrimPrefix(string(entry.Key), reportsPrefix)] = report
	}
	return all, nil
}

// step moves a rollout on, if it can.
func (s *Store) step(ctx context.Context, h Head, overdue bool) error {
	base, err := s.file(ctx, h.Base)
	if err != nil {
		return err
	}
	target, err := s.file(ctx, h.Target)
	if err != nil {
		return err
	}
	reports, err := s.reports(ctx)
	if err != nil {
		return err
	}
	var nodes []participant
	v := s.cache.View()
	for _, m := range v.Where((*membership.Member).Accepted) {
		disturbed := disturbs(base, target, m)
		nodes = append(nodes, participant{
			name:       m.Name,
			controller: m.Has(config.Controller),
			connected:  v.Reaches(m.Name),
			disturbed:  len(disturbed) > 0,
			obstacle:   obstacle(v, m.Name, disturbed),
			report:     reports[m.Name],
		})
	}
	if next, moved := h.next(nodes, overdue); moved {
		_, err = s.commit(ctx, next)
	}
	return err
}

// disturbs returns the services of a member that a change restarts.
func disturbs(from, to *config.File, m *membership.Member) []string {
	return nodeconfig.Assign(to, 0, recipient(m)).Disturbs(nodeconfig.Assign(from, 0, recipient(m)))
}
