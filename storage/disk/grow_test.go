package disk

import (
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// fading is a disk that loses its power in the middle of a write.
type fading struct {
	*os.File
	writesLeft int
}

func (f *fading) WriteAt(data []byte, offset int64) (int, error) {
	if f.writesLeft--; f.writesLeft < 0 {
		n, _ := f.File.WriteAt(data[:len(data)/1024*512], offset)
		return n, errors.New("the power is cut")
	}
	return f.File.WriteAt(data, offset)
}

func (f *fading) Sync() error { return nil }

// growAtBoot reads the table, and mends it, as a boot does before it grows a disk.
func growAtBoot(t *testing.T, f *fading, sector int64) error {
	t.Helper()
	table, err := readKnown(f.File, sector)
	must(t, err)
	if table.RecoveredFromBackup {
		must(t, rewrite(&fading{f.File, 1000}, table))
	}
	return grow(f, table, sector)
}

func TestTheLastPartitionGrowsWithItsDiskWhereverThePowerIsCut(t *testing.T) {
	const larger = 3<<40 + 4096
	further := func(f Device, sector int64) error {
		p := gpt.Partition{Name: "a", Type: furtherType, GUID: uuid.NewString(), Attributes: adopted}
		return writeFirstTable(f, singlePartitionTable(MinSize, sector, p), MinSize)
	}
	for name, c := range map[string]struct {
		sector int64
		make   func(Device, int64) error
	}{"system": {512, Install}, "system, large sectors": {4096, Install}, "further": {512, further}} {
		t.Run(name, func(t *testing.T) {
			for writes, wasCut := 0, true; wasCut; writes++ {
				f, err := os.CreateTemp(t.TempDir(), "")
				must(t, err)
				defer f.Close()
				whole := &fading{f, 1000}
				must(t, f.Truncate(MinSize))
				must(t, c.make(whole, c.sector))
				want, err := readKnown(f, c.sector)
				must(t, err)
				last := want.Partitions[len(want.Partitions)-1]
				last.End = uint64((3<<40-mib)/c.sector - 1)
				last.Size = (last.End + 1 - last.Start) * uint64(c.sector)

				must(t, f.Truncate(larger))
				wasCut = growAtBoot(t, &fading{f, writes}, c.sector) != nil
				must(t, growAtBoot(t, whole, c.sector))
				must(t, growAtBoot(t, &fading{f, 0}, c.sector)) // a further boot writes nothing
				for _, which := range []string{"first", "second"} {
					got, err := readKnown(f, c.sector)
					must(t, err)
					if got.GUID != want.GUID || !reflect.DeepEqual(got.Partitions, want.Partitions) {
						t.Fatalf("after %d writes, the %s copy has %+v", writes, which, got.Partitions[last.Index-1])
					}
					_, err = f.WriteAt(make([]byte, c.sector), c.sector)
					must(t, err)
				}
			}
		})
	}
}

func TestADiskThatHasShrunkSaysSoAndIsLeftAlone(t *testing.T) {
	f := written(t, 20<<30)
	completed(t, f)
	must(t, f.Truncate(16<<30))
	err := growAtBoot(t, &fading{f, 0}, 512)
	if err == nil || !strings.Contains(err.Error(), "shrunk to 16384 MiB, and its partitions need 20480 MiB") {
		t.Errorf("the error is: %v", err)
	}
}
