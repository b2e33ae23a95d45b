package etcd

import (
	"context"

	"github.com/keelson-os/keelson/services/cluster/membership"
)

var SaveReplaced = saveReplaced

func (c Config) Obey() error { return c.obey() }

func CheckStartup(ctx context.Context, e Examiner, folder, trace, seat string, v membership.View) error {
	s := startup{folder: folder, order: folder + "/no-order", traces: []string{trace}, seat: seat, view: v, examiner: e}
	return s.check(ctx)
}
