package etcd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/backupfile"
)

// Damage is why a member's data is of no use. Of all failures, only this one keeps etcd from being started again.
type Damage string

func (d Damage) Error() string { return string(d) }

// Strayed is the damage of a controller whose disk was rolled back to a time when it was the only one.
const Strayed = Damage("it has gone back to a time before the other controllers joined, and on from there alone")

// Damaged begins the service's detail while its data is damaged.
const Damaged = "etcd's data is damaged"

// diagnose returns the [Damage] that explains a failure of etcd, or else the failure. It goes by the member's files,
// since etcd mostly ends over them with a panic, just as it does over a disk that is only full.
func (s startup) diagnose(ctx context.Context, failure error) error {
	_, known := errors.AsType[Damage](failure)
	if known || errors.Is(failure, errAddressChanged) || ctx.Err() != nil {
		return failure
	}
	_, err := os.Stat(s.order)
	hasOrder := !errors.Is(err, fs.ErrNotExist)
	_, err = s.examiner.run(ctx, examination{Stopped: &stoppedMember{Dir: s.dir, PagesOnly: hasOrder}})
	if damage, found := errors.AsType[Damage](err); found {
		return damage
	}
	return failure
}

// reportDamage tells the operator and the other controllers, until ctx ends. The member reconciler then removes this
// member from etcd, and adds it again as a new one.
func (e Etcd) reportDamage(ctx context.Context, damage Damage) error {
	note := filepath.Join(e.Dir.Get(ctx), layout.EtcdDamaged)
	if err := atomicfile.WriteFile(note, []byte(damage), 0o600); err != nil {
		return errors.Join(damage, err)
	}
	graph.Log(ctx).Error(Damaged + ": " + string(damage))
	members, etcdID := e.MemberCache.Get(ctx), e.ControllerSecrets.Get(ctx).ID
	members.Report(func(p *membership.Presence) { p.Damaged = etcdID })
	defer members.Report(func(p *membership.Presence) { p.Damaged = "" })
	for view := range members.Views(ctx) {
		e.Member.Withdraw(ctx, damage.explain(hasPeers(view), layout.Backups))
	}
	return nil
}

// explain returns the service's trouble, which says what becomes of the data.
func (d Damage) explain(hasPeers bool, backupDir string) error {
	code := reason.EtcdDamaged
	remedy := "it is saved as a backup and rebuilt as soon as the other controllers have a quorum"
	if !hasPeers {
		code = reason.EtcdNeedsRestore
		remedy = "it is left as it is, and this controller has no scheduled backup"
		if all, _ := backupfile.List(backupDir); len(all) > 0 {
			remedy = "it is left as it is, and the newest backup is " + all[len(all)-1].Name
		}
	}
	return code.New(fmt.Sprintf("%s; %s: %s", Damaged, remedy, d))
}
