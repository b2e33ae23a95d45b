package volumebackup

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
)

const (
	lockPrefix = "/keelson/volume-backups/lock"
	// lockSeconds is how long a dead holder keeps the lock. A delete that it had begun is over by then.
	lockSeconds = 60
)

var errLockLost = errors.New("this controller has lost its lock on the bucket")

// A lock keeps two controllers that each think that they lead from working in the bucket at once.
type lock struct {
	// ctx ends when the lock is lost or released.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	session *concurrency.Session
	mutex   *concurrency.Mutex
}

// takeLock waits for the lock.
func takeLock(ctx context.Context, etcd *clientv3.Client) (*lock, error) {
	session, err := concurrency.NewSession(etcd, concurrency.WithTTL(lockSeconds), concurrency.WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("take the lock in etcd: %w", err)
	}
	l := &lock{session: session, mutex: concurrency.NewMutex(session, lockPrefix)}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	go func() {
		<-session.Done()
		l.cancel(errLockLost)
	}()
	// Mutex.Lock would not return while etcd is away, since it cleans up with no deadline.
	waited := make(chan error, 1)
	go func() { waited <- l.mutex.Lock(l.ctx) }()
	select {
	case err = <-waited:
	case <-l.ctx.Done():
		err = context.Cause(l.ctx)
	}
	if err != nil {
		l.release()
		return nil, fmt.Errorf("take the lock in etcd: %w", err)
	}
	return l, nil
}

// check asks etcd's quorum whether the lock is still held.
func (l *lock) check(ctx context.Context) error {
	reply, err := l.session.Client().Txn(ctx).If(l.mutex.IsOwner()).Commit()
	if err != nil {
		return fmt.Errorf("check the lock in etcd: %w", err)
	}
	if !reply.Succeeded {
		l.cancel(errLockLost)
		return errLockLost
	}
	return nil
}

func (l *lock) release() {
	l.cancel(nil)
	l.session.Orphan()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.ctx), 2*time.Second)
	defer cancel()
	_, _ = l.session.Client().Revoke(ctx, l.session.Lease()) // Otherwise the lease runs out by itself.
}
