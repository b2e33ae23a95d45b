package disk

import (
	"os"
	"reflect"
	"testing"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/google/uuid"
)

// withFourth returns a disk of 20 GiB with an image, and a partition as "sgdisk -n 0:-SIZE:0" adds it.
func withFourth(t *testing.T, size uint64) (*os.File, *gpt.Table) {
	t.Helper()
	const end = 20 << 30 / 512
	f := written(t, end*512)
	table, err := readOurs(f, 512)
	must(t, err)
	table.Partitions = append(table.Partitions, &gpt.Partition{
		Index: 4,
		Type:  gpt.LinuxFilesystem,
		GUID:  uuid.NewString(),
		Start: end - (size+mib)/512,
		End:   end - 34,
	})
	must(t, rewrite(f, table))
	table, err = readTable(f, 512)
	must(t, err)
	return f, table
}

func TestIronicsConfigDriveIsKept(t *testing.T) {
	f, table := withFourth(t, 64*mib)
	if !renumberConfigDrive(table, 512) {
		t.Fatal("it keeps the state partition's number")
	}
	must(t, rewrite(f, table))
	drive := table.Partitions[3]
	for _, size := range []int64{20 << 30, 30 << 30} {
		must(t, f.Truncate(size))
		must(t, grow(f, completed(t, f), 512))
		got := completed(t, f)
		if len(got.Partitions) != 6 || !reflect.DeepEqual(got.Partitions[5], drive) {
			t.Fatalf("the last of %d partitions is %+v", len(got.Partitions), got.Partitions[len(got.Partitions)-1])
		}
		if data := got.Partitions[Data-1]; data.End+1 != drive.Start || renumberConfigDrive(got, 512) {
			t.Errorf("the data partition is %+v", data)
		}
	}
}

func TestALargerFourthPartitionIsNoConfigDrive(t *testing.T) {
	f, table := withFourth(t, 1024*mib)
	if _, err := complete(f, 512); err == nil || renumberConfigDrive(table, 512) {
		t.Error("the disk was taken for Keelson's")
	}
}
