package attached

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moby/sys/mountinfo"
)

const table = `1 0 254:0 / / ro - erofs /dev/dm-0 ro
2 1 0:6 / /dev rw - devtmpfs devtmpfs rw
3 1 254:1 / /state rw - ext4 /dev/mapper/keelson-state rw
4 1 254:2 / /var rw - ext4 /dev/mapper/keelson-data rw
5 1 254:2 /lib/host/mnt /mnt rw - ext4 /dev/mapper/keelson-data rw
6 1 254:3 / /run/mnt/bulk rw - ext4 /dev/mapper/keelson-disk-bulk rw
7 4 254:3 /volumes/a /var/lib/kubelet/pods/a/local rw - ext4 /dev/mapper/keelson-disk-bulk rw
8 4 0:40 / /var/lib/kubelet/pods/a/token rw - tmpfs tmpfs rw
9 1 0:41 / /run/containerd/a/rootfs rw - overlay overlay rw
10 4 8:0 / /var/lib/kubelet/plugins/lun rw - ext4 /dev/sda rw
11 4 8:0 / /var/lib/kubelet/pods/a/lun rw - ext4 /dev/sda rw
12 4 0:50 / /var/lib/kubelet/pods/a/share rw - nfs4 filer:/share rw
13 4 0:6 /sdb /var/lib/kubelet/plugins/b rw - devtmpfs devtmpfs rw
14 4 0:6 /longhorn/c /var/lib/kubelet/plugins/c rw - devtmpfs devtmpfs rw
15 5 0:51 / /mnt/bucket rw - fuse.s3fs s3fs rw
16 2 0:52 / /sys/fs/fuse/connections rw - fusectl fusectl rw
`

func TestOnlyWhatIsNeitherTheNodesNorInMemoryIsAVolume(t *testing.T) {
	all, err := mountinfo.GetMountsFromReader(strings.NewReader(table), nil)
	if err != nil {
		t.Fatal(err)
	}
	const kubelet = "/var/lib/kubelet/"
	want := []Volume{
		{Source: "/dev/sda", Number: "8:0", Paths: []string{kubelet + "plugins/lun", kubelet + "pods/a/lun"}},
		{Source: "filer:/share", Number: "0:50", Paths: []string{kubelet + "pods/a/share"}},
		{Source: "/dev/sdb", Raw: true, Paths: []string{kubelet + "plugins/b"}},
		{Source: "/dev/longhorn/c", Raw: true, Paths: []string{kubelet + "plugins/c"}},
		{Source: "s3fs", Number: "0:51", Paths: []string{"/mnt/bucket"}},
	}
	if got := among(all); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestAVolumeThatHangsHoldsUpNoOtherAndIsLeftBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		volumes := []Volume{{Source: "lost"}, {Source: "slow"}, {Source: "quick"}}
		err := each(ctx, "flush", volumes, func(v Volume) error {
			switch v.Source {
			case "lost":
				<-t.Context().Done()
			case "slow":
				time.Sleep(59 * time.Second)
			}
			return nil
		})
		if err == nil || err.Error() != "flush lost: it does not answer" {
			t.Errorf("got %v", err)
		}
	})
}
