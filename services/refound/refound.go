// Package refound has one node begin a new era of a cluster, from a backup or from its own data.
//
// That changes several files. So it first saves them all as one "keelson-refounding" document, which commits it, and
// [Finish] puts them in place while nothing runs that uses them. A power cut leaves the old cluster or the new.
package refound

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/keelson-os/keelson/durable"
	"github.com/keelson-os/keelson/layout"
	"github.com/keelson-os/keelson/services/consensus"
	"github.com/keelson-os/keelson/services/identity"
	"github.com/keelson-os/keelson/services/membership"
	"github.com/keelson-os/keelson/services/settings"
)

// A Plan is all that the node is to hold.
type Plan struct {
	Seat   identity.Seat     `json:"seat"`
	Roster membership.Roster `json:"roster"`
	Order  consensus.Order   `json:"order"`
	// These two are only in a restore.
	Identity *identity.Identity   `json:"identity,omitempty"`
	Settings *settings.Assignment `json:"settings,omitempty"`
}

var format = durable.Format[Plan]{Name: "keelson-refounding", Version: 1}

// FromOwnData returns the plan of a controller that goes on alone. revision is its etcd's.
func FromOwnData(v membership.View, revision int64) (Plan, error) {
	if err := v.CheckRefound(); err != nil {
		return Plan{}, err
	}
	seat, err := identity.SeatFormat.Load(layout.Seat)
	if err != nil {
		return Plan{}, err
	}
	era, self := membership.NextEra(max(revision, v.Revision), time.Now()), *v.Members[v.Self]
	seat.ID = consensus.FirstSeat(self.Name, era)
	self.Seat = seat.ID
	roster, err := v.Refounded(era, self, nil)
	return Plan{Seat: seat, Roster: roster, Order: consensus.Order{Era: era}}, err
}

// Commit saves the plan. It takes effect when the service "identity" next starts.
func (p Plan) Commit() error { return format.Save(layout.RefoundingPlan, p) }

// Finish carries out a plan, if one is committed.
func Finish() error {
	p, err := format.Load(layout.RefoundingPlan)
	if _, unordered := os.Stat(layout.RefoundingOrder); errors.Is(err, fs.ErrNotExist) && errors.Is(unordered, fs.ErrNotExist) {
		return os.RemoveAll(layout.RefoundingData) // of a restore that was cut short before its commit
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	errs := []error{identity.SeatFormat.Save(layout.Seat, p.Seat), membership.RosterFormat.Save(layout.Roster, p.Roster), consensus.OrderFormat.Save(layout.RefoundingOrder, p.Order)}
	if p.Identity != nil {
		errs = append(errs, p.Identity.Save(layout.Identity), settings.Join(*p.Settings, p.Settings.Network.Network), os.RemoveAll(layout.PKICache))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return errors.Join(os.Remove(layout.RefoundingPlan), durable.SyncDir(layout.State))
}
