package volumerestore

import (
	"github.com/keelson-os/keelson/cli/ui"
	"github.com/keelson-os/keelson/kubernetes/volumes/localpv"
)

// A Result is what has become of a volume.
type Result string

// A volume is Skipped if the backup lacks its data, or if the cluster has no claim that waits for it.
const (
	Restored Result = "restored"
	Survived Result = "survived"
	Skipped  Result = "skipped"
	Failed   Result = "failed"
)

// A Row says where a volume went.
type Row struct {
	Claim  string `json:"claim"`
	Volume string `json:"volume"`
	// From is its node in the backup.
	From string `json:"from"`
	// Node and Disk are where it is now. Node is empty if it was skipped, or has failed.
	Node   string `json:"node"`
	Disk   string `json:"disk"`
	Result Result `json:"result"`
	// Replaced is the name of the orphan that holds what was there before.
	Replaced string `json:"replaced"`
	Note     string `json:"note"`
}

// Header names the columns of a [Row].
const Header = "CLAIM VOLUME FROM NODE RESULT NOTE"

// Cells returns the row's columns.
func (r Row) Cells() []string {
	where := localpv.Place{Node: r.Node, Disk: r.Disk}.Where()
	return []string{r.Claim, r.Volume, r.From, ui.OrDash(where), string(r.Result), ui.OrDash(r.Note)}
}

func (j *job) row() Row {
	row := Row{
		Claim:    j.claim.String(),
		Volume:   j.name,
		From:     j.saved.Node,
		Result:   j.result,
		Replaced: j.replaced,
		Note:     j.note,
	}
	if j.hasData() {
		row.Node, row.Disk = j.to.Node, j.to.Disk
	}
	return row
}
