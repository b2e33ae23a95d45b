package disk

import "github.com/diskfs/go-diskfs/partition/gpt"

// OpenStack's Ironic writes an image to a server's disk, and adds a partition at the disk's end for the config drive.
// That gets the next free number, which is [State].
const (
	// configDrive is the number that it is given instead.
	configDrive = Data + 1
	// maxConfigDrive is Ironic's 64 MiB, and room for alignment.
	maxConfigDrive = 66 * mib
)

// splitConfigDrive returns a table's other partitions, and its config drive or nil.
func splitConfigDrive(table *gpt.Table) (others []*gpt.Partition, drive *gpt.Partition) {
	n := len(table.Partitions)
	if n <= SlotB {
		return table.Partitions, nil
	}
	last := table.Partitions[n-1]
	if (last.Index == State || last.Index == configDrive) && last.Type == gpt.LinuxFilesystem &&
		last.Size <= maxConfigDrive {
		return table.Partitions[:n-1], last
	}
	return table.Partitions, nil
}

// roomIn returns the size of a disk on which the last partition would end where it must on this one.
func roomIn(table *gpt.Table, size, sector int64) int64 {
	if _, drive := splitConfigDrive(table); drive != nil {
		return min(size, int64(drive.Start)*sector+mib)
	}
	return size
}

// renumberConfigDrive frees the state partition's number in an image's table, and reports whether it was taken.
func renumberConfigDrive(table *gpt.Table, sector int64) bool {
	_, drive := splitConfigDrive(table)
	if drive == nil || drive.Index != State || !isOurs(table, sector) {
		return false
	}
	drive.Index = configDrive
	return true
}
