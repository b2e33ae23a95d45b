package etcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// A startup decides whether etcd may start, and after a failure whether it may start again.
type startup struct {
	dir, order string
	// traces are paths that exist only once etcd has served a cluster on this node.
	traces   []string
	etcdID   string
	view     membership.View
	examiner Examiner
}

// check returns a [Damage] if the member has had a log, and has none now. Were etcd started, it would vote again with
// no memory of its votes, or else bootstrap an empty cluster in place of the one that there was.
func (s startup) check(ctx context.Context) error {
	database, log, err := Files(s.dir)
	if err != nil || log != "" {
		return err
	}
	if _, err := os.Stat(s.order); !errors.Is(err, fs.ErrNotExist) {
		return err // the order makes a log
	}
	if s.view.Revision != 0 { // etcd is then told to join, and never to bootstrap
		if self := s.view.Members[s.view.Self]; self != nil && self.Voter {
			return Damage("its log is gone")
		}
		return nil
	}
	trace, err := s.findTrace(ctx, database)
	if err != nil || trace == "" {
		return err
	}
	return Damage(fmt.Sprintf("its log and the list of members are gone, and %s shows that there was a cluster", trace))
}

// findTrace names something which shows that this node has been part of a cluster, or returns "".
func (s startup) findTrace(ctx context.Context, database string) (string, error) {
	if s.etcdID != identity.BootstrapEtcdID {
		return "its member ID", nil
	}
	for _, path := range s.traces {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, err
		}
	}
	if database == "" {
		return "", nil
	}
	// A first start that is cut short leaves a database too, but with no keys.
	f, err := os.Open(database)
	if err != nil {
		return "", err
	}
	defer f.Close()
	summary, err := s.examiner.Examine(ctx, f)
	if err != nil || summary.Revision == 0 {
		return "", err
	}
	return database, nil
}
