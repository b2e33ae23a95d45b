package nodeapi

import (
	"fmt"
	"slices"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/storage/smart"
)

// addHealth fills in the rows of the physical disks.
func addHealth(rows []*nodev1.Disk, reports []smart.Report) {
	for _, r := range reports {
		i := slices.IndexFunc(rows, func(row *nodev1.Disk) bool { return row.GetName() == r.Drive.Name })
		if i < 0 {
			continue
		}
		rows[i].Health, rows[i].Problem = string(r.Health), r.Problem
		if r.Wear != nil {
			rows[i].Wear = fmt.Sprintf("%d%%", *r.Wear)
		}
		if r.Celsius != nil {
			rows[i].Temperature = fmt.Sprintf("%dC", *r.Celsius)
		}
	}
}

func healthWarnings(reports []smart.Report) []condition {
	var found []condition
	for _, r := range reports {
		switch r.Health {
		case smart.Failing:
			found = append(found, warning(reason.DiskFailing, "the disk %s is failing: %s", r.Drive, r.Problem)...)
		case smart.Warning:
			const format = "the disk %s needs attention: %s"
			found = append(found, warning(reason.DiskNeedsAttention, format, r.Drive, r.Problem)...)
		}
	}
	return found
}
