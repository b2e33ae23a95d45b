package membership

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/base/pki/revocation"
)

const (
	prefix        = "/keelson/membership/"
	membersPrefix = prefix + "members/"
	tokensPrefix  = prefix + "tokens/"
	keysKey       = prefix + "keys"
	revisionKey   = prefix + "revision"
)

var (
	memberFormat = atomicfile.Format[*Member]{Name: "keelson-member", Version: 1}
	keysFormat   = atomicfile.Format[*Keys]{Name: "keelson-keys", Version: 1}
)

// Keys are who may manage the cluster, who no longer may, and how far its roots are replaced.
type Keys struct {
	Users    []User   `json:"users,omitempty"`
	Rotation Rotation `json:"rotation,omitzero"`
	// Revocations are signed again whenever the keys are written.
	Revocations revocation.List `json:"revocations,omitzero"`
}

// A Store is the membership in etcd, as one controller reads and changes it.
type Store struct {
	etcd    *clientv3.Client
	book    *Cache
	secrets pki.Secrets
	cluster config.Cluster
	// turn keeps this controller's changes from racing each other.
	turn chan struct{}
}

// NewStore returns a store that keeps book up to date.
func NewStore(etcd *clientv3.Client, book *Cache, secrets pki.Secrets, cluster config.Cluster) *Store {
	return &Store{etcd, book, secrets, cluster, make(chan struct{}, 1)}
}

// An edit is the writes of one change.
type edit struct {
	members    []*Member
	gone       []string
	tokens     []Token
	tokensGone []string
	keys       *Keys
	// also are outside the membership.
	also []clientv3.Op
}

func (e edit) operations() (ops []clientv3.Op, err error) {
	put := func(key string) func([]byte, error) {
		return func(value []byte, failure error) {
			ops, err = append(ops, clientv3.OpPut(key, string(value))), errors.Join(err, failure)
		}
	}
	for _, m := range e.members {
		put(membersPrefix + m.Name)(memberFormat.Encode(m))
	}
	for _, t := range e.tokens {
		put(tokensPrefix + t.ID)(tokenFormat.Encode(t))
	}
	for _, name := range e.gone {
		ops = append(ops, clientv3.OpDelete(membersPrefix+name))
	}
	for _, id := range e.tokensGone {
		ops = append(ops, clientv3.OpDelete(tokensPrefix+id))
	}
	if e.keys != nil {
		put(keysKey)(keysFormat.Encode(e.keys))
	}
	return append(ops, e.also...), err
}

// change commits what decide returns, and asks again if another change came first.
func (s *Store) change(ctx context.Context, decide func(View) (edit, error)) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		view, err := s.Current(ctx)
		if err != nil {
			return err
		}
		e, err := decide(view)
		if err != nil {
			return err
		}
		if err := s.sign(e.keys); err != nil {
			return err
		}
		ops, err := e.operations()
		if err != nil || len(ops) == 0 {
			return err
		}
		unchanged := clientv3.Compare(clientv3.ModRevision(revisionKey), "=", view.Revision)
		reply, err := s.etcd.Txn(ctx).If(unchanged).Then(append(ops, clientv3.OpPut(revisionKey, ""))...).Commit()
		if err != nil {
			return fmt.Errorf("write the membership to etcd: %w", err)
		}
		if reply.Succeeded {
			return s.book.Apply(
				Update{
					Base:     view.Revision,
					Revision: reply.Header.Revision,
					Members:  e.members,
					Gone:     e.gone,
					Keys:     e.keys,
				},
			)
		}
	}
}

// Current returns a view that holds every change which was committed before the call.
func (s *Store) Current(ctx context.Context) (View, error) {
	known := s.book.View().Revision
	reply, err := s.etcd.Get(ctx, revisionKey)
	if err != nil {
		return View{}, fmt.Errorf("read the membership from etcd: %w", err)
	}
	switch revision := revisionOf(reply.Kvs); {
	case revision < known:
		err = fmt.Errorf(
			"etcd holds revision %d of the membership, and this node has seen revision %d",
			revision,
			known,
		)
	case revision > s.book.View().Revision:
		_, err = s.load(ctx)
	}
	view := s.book.View()
	if err == nil && view.Removed {
		err = errors.New(view.Refusal())
	}
	return view, err
}

func revisionOf(entries []*mvccpb.KeyValue) int64 {
	if len(entries) == 0 {
		return 0
	}
	return entries[0].ModRevision
}

// load reads all members, and returns their revision.
func (s *Store) load(ctx context.Context) (int64, error) {
	reply, err := s.etcd.Txn(ctx).
		Then(clientv3.OpGet(revisionKey), clientv3.OpGet(membersPrefix, clientv3.WithPrefix()), clientv3.OpGet(keysKey)).
		Commit()
	if err != nil {
		return 0, fmt.Errorf("read the membership from etcd: %w", err)
	}
	whole := Update{Whole: true, Revision: revisionOf(reply.Responses[0].GetResponseRange().Kvs)}
	for _, entry := range reply.Responses[1].GetResponseRange().Kvs {
		m, err := memberFormat.Decode(entry.Value)
		if err != nil {
			return 0, fmt.Errorf("%s in etcd: %w", entry.Key, err)
		}
		whole.Members = append(whole.Members, m)
	}
	for _, entry := range reply.Responses[2].GetResponseRange().Kvs {
		if whole.Keys, err = keysFormat.Decode(entry.Value); err != nil {
			return 0, fmt.Errorf("%s in etcd: %w", entry.Key, err)
		}
	}
	return reply.Header.Revision, s.book.Apply(whole)
}

// Open commits the founder, if etcd has no members yet, or a new era, and brings the book up to date.
func (s *Store) Open(ctx context.Context) error {
	if r := s.book.View().List; r.uncommitted() {
		if err := s.commitEra(ctx, r); err != nil {
			return err
		}
	}
	return s.change(ctx, func(v View) (edit, error) {
		if v.Revision != 0 {
			return edit{keys: v.listingAllRevoked()}, nil
		}
		return edit{members: []*Member{v.Members[v.Self]}}, nil
	})
}

// Follow passes other controllers' changes on to the book, until ctx ends or it loses track.
func (s *Store) Follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	from, err := s.load(ctx)
	if err != nil {
		return err
	}
	var u Update
	for batch := range s.etcd.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(from+1), clientv3.WithPrevKV()) {
		if err := batch.Err(); err != nil {
			return fmt.Errorf("watch the membership in etcd: %w", err)
		}
		for _, event := range batch.Events {
			switch name, isMember := strings.CutPrefix(string(event.Kv.Key), membersPrefix); {
			case string(event.Kv.Key) == revisionKey:
				u.Base, u.Revision = event.PrevKv.GetModRevision(), event.Kv.ModRevision
				err, u = s.book.Apply(u), Update{}
			case string(event.Kv.Key) == keysKey:
				u.Keys, err = keysFormat.Decode(event.Kv.Value)
			case isMember && event.Type == clientv3.EventTypeDelete:
				u.Gone = append(u.Gone, name)
			case isMember:
				var m *Member
				m, err = memberFormat.Decode(event.Kv.Value)
				u.Members = append(u.Members, m)
			}
			if err != nil {
				return fmt.Errorf("%s in etcd: %w", event.Kv.Key, err)
			}
		}
	}
	return ctx.Err()
}
