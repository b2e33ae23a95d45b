package volumes

import (
	"encoding/json"
	"path/filepath"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/workload/reserved"
)

// leastFree returns how little may be free on the data partition before kept volumes give way. That is a little more
// than the kubelet evicts pods at, whatever the operator has set that to.
func leastFree(total space, kubelet config.Object) space {
	return space{
		bytes:  evictsAt(total.bytes, kubelet, "available") + total.bytes/100*reserved.GiveWayEarlier,
		inodes: evictsAt(total.inodes, kubelet, "inodesFree") + total.inodes/100*reserved.GiveWayEarlier,
	}
}

// evictsAt returns the highest of the kubelet's thresholds for a signal of the filesystem. It passes over one that it
// cannot read, with which the kubelet does not start.
func evictsAt(total int64, kubelet config.Object, signal string) int64 {
	var hard, soft map[string]string
	_ = json.Unmarshal(kubelet["evictionHard"], &hard) // either may be absent
	_ = json.Unmarshal(kubelet["evictionSoft"], &soft)
	var highest int64
	for _, name := range []string{"nodefs." + signal, "imagefs." + signal} {
		if _, set := hard[name]; !set {
			highest = max(highest, total/100*reserved.EvictBelow)
		}
		highest = max(highest, threshold(hard[name], total), threshold(soft[name], total))
	}
	return highest
}

// threshold reads a percentage or a quantity. It returns 0 for one that is absent, off or unreadable.
func threshold(text string, total int64) int64 {
	if number, isShare := strings.CutSuffix(text, "%"); isShare {
		percent, err := strconv.ParseFloat(number, 64)
		if err != nil || percent >= 100 { // 100% switches the threshold off
			return 0
		}
		return int64(float64(total) * percent / 100)
	}
	amount, err := resource.ParseQuantity(text)
	if err != nil {
		return 0
	}
	return amount.Value()
}

// measure returns what each of a disk's volumes holds.
func (f *directories) measure(d disk, names []string) ([]space, error) {
	held := make([]space, len(names))
	for i, name := range names {
		usage, err := f.disks.measure(filepath.Join(d.dir, name))
		if err != nil {
			return nil, err
		}
		held[i] = space{usage.Bytes, usage.Inodes}
	}
	return held, nil
}

// giveWay returns how many of a disk's kept volumes, from the first, must go for it to have the least free space.
// They stay if all together hold under a thousandth of what has run short, since their loss would help nobody.
func giveWay(d disk, least space, held []space) (count int) {
	short := space{least.bytes - d.free.bytes, least.inodes - d.free.inodes}
	var all space
	for _, one := range held {
		all = space{all.bytes + one.bytes, all.inodes + one.inodes}
	}
	if all.bytes < d.total.bytes/1000 {
		short.bytes = 0
	}
	if all.inodes < d.total.inodes/1000 {
		short.inodes = 0
	}
	for count < len(held) && (short.bytes > 0 || short.inodes > 0) {
		short = space{short.bytes - held[count].bytes, short.inodes - held[count].inodes}
		count++
	}
	return count
}
