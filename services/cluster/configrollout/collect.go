package configrollout

import (
	"context"
	"fmt"
	"maps"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

const turnKey = "/keelson/config/turn"

// Limits on one transaction. etcd takes 128 operations and 1.5 MiB, and a piece may come on top of these bytes.
const (
	maxBatchOps   = 64
	maxBatchBytes = 768 << 10
)

// pieceSizes has pieces by their names.
type pieceSizes map[string]int

func (sizes pieceSizes) add(r reference) {
	for _, p := range r.pieces() {
		sizes[p.name()] = p.Size
	}
}

func (sizes pieceSizes) total() (total int) {
	for _, size := range sizes {
		total += size
	}
	return total
}

// usage has the pieces that each revision refers to.
type usage map[int64]pieceSizes

func (s *Store) piecesInUse(ctx context.Context, h Head) (usage, error) {
	used := usage{}
	for _, revision := range h.History {
		f, err := s.file(ctx, revision.Number)
		if err != nil {
			return nil, err
		}
		used[revision.Number] = pieceSizes{}
		for _, a := range f.Cluster.Addons {
			r, _, err := referenceIn(a)
			if err != nil {
				return nil, fmt.Errorf("revision %d, add-on %s: %w", revision.Number, a.Name, err)
			}
			used[revision.Number].add(r)
		}
	}
	return used, nil
}

func (u usage) of(history []Revision) pieceSizes {
	all := pieceSizes{}
	for _, r := range history {
		maps.Copy(all, u[r.Number])
	}
	return all
}

// trim forgets the oldest revisions while there are too many, or their pieces exceed the budget. It always keeps the
// base and the newest.
func (u usage) trim(history []Revision, base int64, budget int) (kept []Revision, forgotten []int64) {
	kept = slices.Clone(history)
	for len(kept) > 2 && (len(kept) > maxOldRevisions+1 || u.of(kept).total() > budget) {
		i := slices.IndexFunc(kept, func(r Revision) bool { return r.Number != base })
		forgotten = append(forgotten, kept[i].Number)
		kept = slices.Delete(kept, i, i+1)
	}
	return kept, forgotten
}

// A pieceWriter writes and deletes pieces for one change.
//
// Only the change that has taken its turn last can do either, or commit. So a change never commits once another may
// have collected its pieces, and one that has crashed holds nothing up.
type pieceWriter struct {
	etcd *clientv3.Client
	// turn is etcd's revision of turnKey.
	turn int64
}

// takeTurn fails if the head has changed, since its history says which pieces are in use.
func (s *Store) takeTurn(ctx context.Context, h Head) (pieceWriter, error) {
	reply, err := s.etcd.Txn(ctx).If(h.unchanged()).Then(clientv3.OpPut(turnKey, "")).Commit()
	if err != nil {
		return pieceWriter{}, fmt.Errorf("write the configuration to etcd: %w", err)
	}
	if !reply.Succeeded {
		return pieceWriter{}, errChangedMeanwhile()
	}
	return pieceWriter{etcd: s.etcd, turn: reply.Header.Revision}, nil
}

func (w pieceWriter) hasTurn() clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(turnKey), "=", w.turn)
}

func (w pieceWriter) do(ctx context.Context, ops []clientv3.Op) error {
	if len(ops) == 0 {
		return nil
	}
	reply, err := w.etcd.Txn(ctx).If(w.hasTurn()).Then(ops...).Commit()
	if err != nil {
		return fmt.Errorf("write the add-ons to etcd: %w", err)
	}
	if !reply.Succeeded {
		return errChangedMeanwhile()
	}
	return nil
}

// collect deletes all pieces but the wanted ones, and returns those of them that etcd has.
func (w pieceWriter) collect(ctx context.Context, wanted pieceSizes) (present map[string]bool, err error) {
	reply, err := w.etcd.Get(ctx, piecesPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, fmt.Errorf("list the add-ons' pieces in etcd: %w", err)
	}
	present = map[string]bool{}
	var deletions []clientv3.Op
	for _, entry := range reply.Kvs {
		name := string(entry.Key)
		if _, ok := wanted[name]; ok {
			present[name] = true
		} else {
			deletions = append(deletions, clientv3.OpDelete(name))
		}
	}
	for batch := range slices.Chunk(deletions, maxBatchOps) {
		if err := w.do(ctx, batch); err != nil {
			return nil, err
		}
	}
	return present, nil
}

// store writes the pieces of a revision that etcd lacks. It first collects what an interrupted change has left, so
// that never adds up. inHistory has the pieces of the kept revisions.
func (w pieceWriter) store(ctx context.Context, next packed, inHistory pieceSizes) error {
	wanted := maps.Clone(inHistory)
	maps.Copy(wanted, next.used)
	present, err := w.collect(ctx, wanted)
	if err != nil {
		return err
	}
	missing := pieceSizes{}
	for name, value := range next.values {
		if !present[name] {
			missing[name] = len(value)
		}
	}
	if err := w.checkRoom(ctx, missing.total(), quotaOf(next.file)); err != nil {
		return err
	}
	var batch []clientv3.Op
	bytes := 0
	for name, size := range missing {
		batch, bytes = append(batch, clientv3.OpPut(name, string(next.values[name]))), bytes+size
		if len(batch) == maxBatchOps || bytes >= maxBatchBytes {
			if err := w.do(ctx, batch); err != nil {
				return err
			}
			batch, bytes = nil, 0
		}
	}
	return w.do(ctx, batch)
}

// checkRoom refuses a large write that would take etcd near its quota. The budget for the history does not see to that
// alone: Kubernetes shares the quota, and deleted pieces take up space until etcd's next compaction.
func (w pieceWriter) checkRoom(ctx context.Context, size, quota int) error {
	if size <= maxBatchBytes {
		return nil
	}
	status, err := w.etcd.Status(ctx, w.etcd.Endpoints()[0])
	if err != nil {
		return fmt.Errorf("ask etcd for its size: %w", err)
	}
	if status.DbSizeQuota > 0 { // A change that raises the quota is stored under the present one.
		quota = min(quota, int(status.DbSizeQuota))
	}
	if inUse := int(status.DbSizeInUse); inUse+size > quota/4*3 {
		return membership.RefuseAs(membership.Denied, reason.EtcdFull,
			"etcd holds %d of %d MiB, and has no room to spare for %d KiB of add-ons; nothing was applied. "+
				"It frees what was deleted within ten minutes; otherwise raise consensus.quotaMiB first",
			inUse>>20, quota>>20, size>>10)
	}
	return nil
}
