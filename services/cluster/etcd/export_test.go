package etcd

import (
	"context"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

var SaveReplaced = saveReplaced

func (c Config) Obey() error { return c.obey() }

func CheckStartup(ctx context.Context, e Examiner, dir, trace, etcdID string, v membership.View) error {
	s := startup{dir: dir, order: dir + "/no-order", traces: []string{trace}, etcdID: etcdID, view: v, examiner: e}
	return s.check(ctx)
}

func Diagnose(ctx context.Context, e Examiner, c Config, failure error) error {
	return startup{dir: c.DataDir, order: c.Order, examiner: e}.diagnose(ctx, failure)
}
