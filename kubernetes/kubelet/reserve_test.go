package kubelet

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/kubernetes/cmd/kubelet/app/options"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/eviction"
	evictionapi "k8s.io/kubernetes/pkg/kubelet/eviction/api"

	"github.com/keelson-os/keelson/services/workload/reserved"
)

func TestFullVolumesAndOrdinaryImagesEvictNoPod(t *testing.T) {
	const gib = 1 << 30
	defaults, err := options.NewKubeletConfiguration()
	if err != nil {
		t.Fatal(err)
	}
	for partition, imagesAndLogs := range map[int64]int64{2 * gib: gib / 2, 21 * gib: 3 * gib, 100 * gib: 11 * gib} {
		machine := reserved.Resources{Memory: 4 * gib, PIDs: 30000, Disk: partition}
		thresholds, err := eviction.ParseThresholdConfig(nil, evictionLimits(machine), nil, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		free := float64(partition*99/100-reserved.ForClaims(partition)-imagesAndLogs) / float64(partition)
		found := 0
		for _, threshold := range thresholds {
			if !strings.Contains(string(threshold.Signal), "fs.") {
				continue
			}
			found++
			at := float64(threshold.Value.Percentage)
			if at <= 0 || free < at+reserved.GiveWayEarlier/100.0 {
				t.Errorf("of %d GiB, %.1f%% is free, and %s evicts at %.1f%%",
					partition/gib, 100*free, threshold.Signal, 100*at)
			}
			collectsAt := 100 - float64(defaults.ImageGCHighThresholdPercent)
			if threshold.Signal == evictionapi.SignalImageFsAvailable && collectsAt <= 100*at+reserved.GiveWayEarlier {
				t.Errorf("unused images are collected only at %.0f%%, after deleted volumes have given way", collectsAt)
			}
		}
		if found < 4 {
			t.Errorf("only %d thresholds guard the disk", found)
		}
	}
}

func TestTheOperatorsReservationsReplaceOurs(t *testing.T) {
	system := reserved.Resources{Memory: 1, MilliCPU: 2, PIDs: 3, Disk: 4}
	for want, c := range map[string]*kubeletconfig.KubeletConfiguration{
		"map[cpu:2m ephemeral-storage:4 memory:1 pid:3]": {},
		"map[cpu:2m ephemeral-storage:4 memory:9 pid:3]": {KubeReserved: map[string]string{"memory": "9"}},
		"map[cpu:2m ephemeral-storage:4 pid:3]":          {SystemReserved: map[string]string{"memory": "9"}},
		"map[ephemeral-storage:4 memory:1 pid:3]":        {ReservedSystemCPUs: "0"},
	} {
		reserve(c, system)
		if got := fmt.Sprint(c.KubeReserved); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
