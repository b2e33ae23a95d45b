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

// maxBatch is the most members or tokens that one change writes. A transaction of etcd takes 128 operations.
const maxBatch = 100

// Keys say who may manage the cluster, what has been revoked, and how far a rotation has come.
type Keys struct {
	Users    []User   `json:"users,omitempty"`
	Rotation Rotation `json:"rotation,omitzero"`
	// Revocations are signed again whenever the keys are written.
	Revocations revocation.List `json:"revocations,omitzero"`
	// WatchedTokens are oldest first.
	WatchedTokens []WatchedToken `json:"watchedTokens,omitempty"`
}

// A Store is the membership in etcd, as one controller reads and changes it.
type Store struct {
	etcd    *clientv3.Client
	cache   *Cache
	secrets pki.Secrets
	cluster config.Cluster
	// turn is a lock that keeps this controller's changes from racing each other. Waiting for it can be cancelled.
	turn chan struct{}
}

// NewStore returns a store that passes what it reads and writes on to a cache.
func NewStore(etcd *clientv3.Client, cache *Cache, secrets pki.Secrets, cluster config.Cluster) *Store {
	return &Store{
		etcd:    etcd,
		cache:   cache,
		secrets: secrets,
		cluster: cluster,
		turn:    make(chan struct{}, 1),
	}
}

// An edit is the writes of one change.
type edit struct {
	members    []*Member
	gone       []string
	tokens     []Token
	tokensGone []string
	// allTokensEnd, unless it is empty, deletes all tokens for that reason.
	allTokensEnd TokenEnd
	keys         *Keys
	// also are further operations in the same transaction.
	also []clientv3.Op
}

func (e edit) operations() ([]clientv3.Op, error) {
	var ops []clientv3.Op
	for _, m := range e.members {
		value, err := memberFormat.Encode(m)
		if err != nil {
			return nil, err
		}
		ops = append(ops, clientv3.OpPut(membersPrefix+m.Name, string(value)))
	}
	for _, t := range e.tokens {
		value, err := tokenFormat.Encode(t)
		if err != nil {
			return nil, err
		}
		ops = append(ops, clientv3.OpPut(tokensPrefix+t.ID, string(value)))
	}
	for _, name := range e.gone {
		ops = append(ops, clientv3.OpDelete(membersPrefix+name))
	}
	for _, id := range e.tokensGone {
		ops = append(ops, clientv3.OpDelete(tokensPrefix+id))
	}
	if e.allTokensEnd != "" {
		ops = append(ops, clientv3.OpDelete(tokensPrefix, clientv3.WithPrefix()))
	}
	if e.keys != nil {
		value, err := keysFormat.Encode(e.keys)
		if err != nil {
			return nil, err
		}
		ops = append(ops, clientv3.OpPut(keysKey, string(value)))
	}
	return append(ops, e.also...), nil
}

// update returns the edit as an update from one revision to another.
func (e edit) update(base, revision int64) Update {
	return Update{
		Base:     base,
		Revision: revision,
		Members:  e.members,
		Gone:     e.gone,
		Keys:     e.keys,
	}
}

// change commits the edit that decide returns. If another change comes first, it calls decide again.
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
		overtaken, err := s.commit(ctx, view.Revision, e.withWatchedTokens(view.Keys))
		if !overtaken {
			return err
		}
	}
}

// commit writes an edit, unless another change has overtaken the revision from which it was decided.
func (s *Store) commit(ctx context.Context, base int64, e edit) (overtaken bool, err error) {
	if err := s.signRevocations(e.keys); err != nil {
		return false, err
	}
	ops, err := e.operations()
	if err != nil || len(ops) == 0 {
		return false, err
	}
	ops = append(ops, clientv3.OpPut(revisionKey, ""))
	unchanged := clientv3.Compare(clientv3.ModRevision(revisionKey), "=", base)
	reply, err := s.etcd.Txn(ctx).If(unchanged).Then(ops...).Commit()
	if err != nil {
		return false, fmt.Errorf("write the membership to etcd: %w", err)
	}
	if !reply.Succeeded {
		return true, nil
	}
	return false, s.cache.Apply(e.update(base, reply.Header.Revision))
}

// Current returns a view that holds every change which was committed before the call.
func (s *Store) Current(ctx context.Context) (View, error) {
	known := s.cache.View().Revision
	reply, err := s.etcd.Get(ctx, revisionKey)
	if err != nil {
		return View{}, fmt.Errorf("read the membership from etcd: %w", err)
	}
	revision := revisionOf(reply.Kvs)
	if revision < known {
		return s.cache.View(), fmt.Errorf(
			"etcd holds revision %d of the membership, and this node has seen revision %d", revision, known)
	}
	if revision > s.cache.View().Revision {
		if _, err := s.load(ctx); err != nil {
			return s.cache.View(), err
		}
	}
	view := s.cache.View()
	if view.Removed {
		// This goes to other nodes, which would take the code NodeRemoved to be about themselves.
		return view, errors.New(view.Refusal())
	}
	return view, nil
}

func revisionOf(entries []*mvccpb.KeyValue) int64 {
	if len(entries) == 0 {
		return 0
	}
	return entries[0].ModRevision
}

// load reads the whole membership into the cache. It returns etcd's revision at the time of the read.
func (s *Store) load(ctx context.Context) (int64, error) {
	getMembers := clientv3.OpGet(membersPrefix, clientv3.WithPrefix())
	reply, err := s.etcd.Txn(ctx).Then(clientv3.OpGet(revisionKey), getMembers, clientv3.OpGet(keysKey)).Commit()
	if err != nil {
		return 0, fmt.Errorf("read the membership from etcd: %w", err)
	}
	whole := Update{Whole: true, Revision: revisionOf(reply.Responses[0].GetResponseRange().Kvs)}
	for _, response := range reply.Responses[1:] {
		for _, entry := range response.GetResponseRange().Kvs {
			if err := whole.addStored(string(entry.Key), entry.Value); err != nil {
				return 0, fmt.Errorf("%s in etcd: %w", entry.Key, err)
			}
		}
	}
	return reply.Header.Revision, s.cache.Apply(whole)
}

// addStored adds an entry of etcd to the update, if it is a member or the keys.
func (u *Update) addStored(key string, value []byte) error {
	switch {
	case key == keysKey:
		keys, err := keysFormat.Decode(value)
		if err != nil {
			return err
		}
		u.Keys = keys
	case strings.HasPrefix(key, membersPrefix):
		m, err := memberFormat.Decode(value)
		if err != nil {
			return err
		}
		u.Members = append(u.Members, m)
	}
	return nil
}

// Open brings the cache up to date, and must come before any other use of the store. After a bootstrap, a restore or a
// recovery, it first writes the node's own list to etcd.
func (s *Store) Open(ctx context.Context) error {
	if list := s.cache.View().List; list.uncommitted() {
		if err := s.commitEpoch(ctx, list); err != nil {
			return err
		}
	}
	return s.change(ctx, func(v View) (edit, error) {
		if v.Revision == 0 {
			return edit{members: []*Member{v.Members[v.Self]}}, nil
		}
		return edit{keys: v.keysListingAllRevoked()}, nil
	})
}

// Follow passes other controllers' changes on to the cache, until ctx ends or the watch fails.
func (s *Store) Follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	loaded, err := s.load(ctx)
	if err != nil {
		return err
	}
	var pending Update
	watch := s.etcd.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(loaded+1), clientv3.WithPrevKV())
	for batch := range watch {
		if err := batch.Err(); err != nil {
			return fmt.Errorf("watch the membership in etcd: %w", err)
		}
		for _, event := range batch.Events {
			if err := s.collect(&pending, event); err != nil {
				return fmt.Errorf("%s in etcd: %w", event.Kv.Key, err)
			}
		}
	}
	return ctx.Err()
}

// collect adds an event to the pending update. The write of the revision ends a change, which then goes to the cache.
func (s *Store) collect(pending *Update, event *clientv3.Event) error {
	key := string(event.Kv.Key)
	name, isMember := strings.CutPrefix(key, membersPrefix)
	switch {
	case key == revisionKey:
		complete := *pending
		*pending = Update{}
		complete.Base, complete.Revision = event.PrevKv.GetModRevision(), event.Kv.ModRevision
		return s.cache.Apply(complete)
	case isMember && event.Type == clientv3.EventTypeDelete:
		pending.Gone = append(pending.Gone, name)
		return nil
	default:
		return pending.addStored(key, event.Kv.Value)
	}
}
