package reserved

import (
	"encoding/json"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/keelson-os/keelson/api/config"
)

// GiveWayAt returns how little may be free on a disk of that size before deleted claims' volumes give way. On the data
// partition, which has no name, that is a little more than the kubelet evicts pods at, whatever the operator has set
// that to.
func GiveWayAt(disk string, bytes, inodes int64, kubelet config.Object) (freeBytes, freeInodes int64) {
	if disk != "" {
		return bytes / 200, 0 // Full volumes leave twice that.
	}
	return evictsAt(bytes, kubelet, "available") + bytes/100*GiveWayEarlier,
		evictsAt(inodes, kubelet, "inodesFree") + inodes/100*GiveWayEarlier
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
			highest = max(highest, total/100*EvictBelow)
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
