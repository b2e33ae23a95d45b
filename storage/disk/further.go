package disk

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// Further is the number of the one partition of a further disk: a disk beside the system disk, for volumes or for etcd.
const Further = 1

// adopted is the attribute of a further disk whose content its new node has yet to look through.
const adopted = 1 << 49

func isFurther(table *gpt.Table) bool {
	return len(table.Partitions) == 1 && strings.EqualFold(string(table.Partitions[0].Type), furtherType)
}

// A Claim says which node a further disk belongs to, and under what name. It is stored as the partition's GUID and
// name.
type Claim struct {
	GUID uuid.UUID
	Name string
}

// A Mark is what the table of a further disk says.
type Mark struct {
	Claim
	// Unformatted says that the disk has never held a file.
	Unformatted bool
	// Adopted says that what it holds may be another node's.
	Adopted bool
}

// ReadMark returns the zero mark for a disk that has no further disk's table.
func ReadMark(f Device, sector int64) (Mark, error) {
	watched := &Watched{Device: f}
	table, damage := readTable(watched, sector)
	if damage != nil || !isFurther(table) {
		return Mark{}, watched.Err // only a failed read is an error
	}
	p := table.Partitions[0]
	guid, err := uuid.Parse(p.GUID)
	if err != nil {
		return Mark{}, err
	}
	return Mark{
		Claim:       Claim{GUID: guid, Name: p.Name},
		Unformatted: p.Attributes&unformatted != 0,
		Adopted:     p.Attributes&adopted != 0,
	}, nil
}

// Reclaim changes whose a further disk is, in one write of its table, and leaves its content as it is.
func Reclaim(f Device, sector int64, c Claim, isAdopted bool) error {
	table, err := readTable(f, sector)
	if err != nil {
		return fmt.Errorf("read the partition table: %w", err)
	}
	if !isFurther(table) {
		return errors.New("it is not a further disk")
	}
	p := table.Partitions[0]
	p.GUID, p.Name = c.GUID.String(), c.Name
	p.Attributes &^= adopted
	if isAdopted {
		p.Attributes |= adopted
	}
	return rewrite(f, table)
}

// Take makes f a further disk, if it is blank, or with wipe if it holds data that is not Keelson's.
func Take(f Device, sector int64, c Claim, wipe bool) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	content, err := Examine(f, sector)
	if err != nil {
		return err
	}
	mayTake := content == Blank || (content == Foreign && wipe)
	if !mayTake {
		return fmt.Errorf("it was not touched: %s", content)
	}
	if err := Clear(f); err != nil {
		return err
	}
	p := gpt.Partition{Name: c.Name, Type: furtherType, GUID: c.GUID.String(), Attributes: unformatted}
	return writeFirstTable(f, singlePartitionTable(size, sector, p), size)
}
