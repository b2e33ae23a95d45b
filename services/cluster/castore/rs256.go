package castore

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/base/pki"
)

// A cluster of the first release signs tokens with ES256, and its apiservers read their keys only when they start. It
// moves to RS256 in three steps, so that no controller meets a token that it does not accept:
//
//  1. The first controller to be upgraded has the service-account CA trust its RSA key: [TrustRSA].
//  2. Each upgraded controller saves that in its copy on disk, which the first release would start from after a
//     rollback, and then says so: [AcceptRSA].
//  3. Once all have, they sign with it. A controller that joins later starts from what etcd holds.

// TrustRSA makes sure that the service-account CA in etcd trusts its RSA key. It bounds its own calls of etcd. Give it
// no deadline: on a slow machine that would pass while the key is derived, each time.
func TrustRSA(ctx context.Context, kv clientv3.KV, keys pki.Keyring) error {
	_, err := changeTokenCA(ctx, kv, func(s pki.Sealed) (pki.Sealed, error) { return s.TrustingRSA(keys) })
	return err
}

// AcceptRSA records that the member behind client accepts the RSA key. It returns since when the cluster signs with
// that key, or the zero time while another member does not accept it.
func AcceptRSA(ctx context.Context, client *clientv3.Client) (time.Time, error) {
	call, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	list, err := client.MemberList(call)
	if err != nil {
		return time.Time{}, fmt.Errorf("list etcd's members: %w", err)
	}
	stored, err := changeTokenCA(ctx, client, func(s pki.Sealed) (pki.Sealed, error) {
		s.RS256 = accepted(s.RS256, list.Header.MemberId, list.Members)
		return s, nil
	})
	return stored.RS256.Since, err
}

func accepted(state pki.RS256, by uint64, members []*etcdserverpb.Member) pki.RS256 {
	if !state.Since.IsZero() {
		return state
	}
	if !slices.Contains(state.AcceptedBy, by) {
		state.AcceptedBy = append(slices.Clone(state.AcceptedBy), by)
	}
	for _, m := range members {
		if !slices.Contains(state.AcceptedBy, m.ID) {
			return state
		}
	}
	return pki.RS256{Since: time.Now().UTC()}
}

// changeTokenCA replaces the service-account CA with what change makes of it, and tries again if somebody was faster.
func changeTokenCA(
	ctx context.Context, kv clientv3.KV, change func(pki.Sealed) (pki.Sealed, error),
) (pki.Sealed, error) {
	const key = prefix + string(pki.ServiceAccount)
	for {
		call, cancel := context.WithTimeout(ctx, fetchTimeout)
		reply, err := kv.Get(call, key)
		cancel()
		if err != nil {
			return pki.Sealed{}, fmt.Errorf("read %s from etcd: %w", key, err)
		}
		if len(reply.Kvs) == 0 {
			return pki.Sealed{}, fmt.Errorf("etcd has no %s", key)
		}
		before, err := caFormat.Decode(reply.Kvs[0].Value)
		if err != nil {
			return pki.Sealed{}, fmt.Errorf("%s in etcd: %w", key, err)
		}
		after, err := change(before)
		if err != nil || reflect.DeepEqual(before, after) {
			return before, err
		}
		put, err := putCA(pki.ServiceAccount, after)
		if err != nil {
			return pki.Sealed{}, err
		}
		unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", reply.Kvs[0].ModRevision)
		call, cancel = context.WithTimeout(ctx, fetchTimeout)
		result, err := kv.Txn(call).If(unchanged).Then(put).Commit()
		cancel()
		if err != nil {
			return pki.Sealed{}, fmt.Errorf("write %s to etcd: %w", key, err)
		}
		if result.Succeeded {
			return after, nil
		}
	}
}
