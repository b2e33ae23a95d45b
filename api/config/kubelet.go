package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These are the kubelet's own rules, repeated here since this module does not link it.
// A test in kubernetes/kubelet compares them with the linked release.

// checkKubeletFields checks each field by itself. The decoder has checked their types.
func checkKubeletFields(fault faultFunc, fields Object) {
	if len(fields) > 0 {
		checkKubeletValue(fault, "", "", toJSON(fields))
	}
}

// checkKubeletValue goes down to single values. field is path without the indexes of lists.
func checkKubeletValue(fault faultFunc, path, field string, value json.RawMessage) {
	var (
		mapping Object
		list    []json.RawMessage
		number  float64
		text    string
	)
	switch {
	case json.Unmarshal(value, &mapping) == nil:
		for _, name := range sortedKeys(mapping) {
			checkKubeletValue(fault, joinPath(path, name), joinPath(field, name), mapping[name])
		}
	case json.Unmarshal(value, &list) == nil:
		for i, entry := range list {
			checkKubeletValue(fault, itemPath(path, i), field, entry)
		}
	case json.Unmarshal(value, &number) == nil:
		fault(path, checkKubeletNumber(field, number))
	case json.Unmarshal(value, &text) == nil:
		fault(path, checkKubeletText(field, text))
	case field == "runOnce" && string(value) == "true":
		fault(path, errors.New("the kubelet no longer takes it"))
	}
}

func checkKubeletNumber(field string, number float64) error {
	least, most := 0.0, math.Inf(1)
	switch field {
	case "maxPods", "maxParallelImagePulls", "nodeLeaseDurationSeconds", "containerLogMaxWorkers",
		"maxOpenFiles", "kubeAPIBurst", "eventBurst":
		least = 1
	case "containerLogMaxFiles":
		least = 2
	case "nodeStatusMaxImages":
		least = -1
	case "podPidsLimit", "evictionMaxPodGracePeriod", "shutdownGracePeriodByPodPriority.priority":
		least = math.Inf(-1)
	case "imageGCHighThresholdPercent", "imageGCLowThresholdPercent":
		most = 100
	case "iptablesDropBit", "iptablesMasqueradeBit":
		most = 31
	case "healthzPort":
		most = math.MaxUint16
	case "tlsCurvePreferences":
		least, most = 1, math.MaxUint16
	case "oomScoreAdj":
		least, most = -1000, 1000
	case "tracing.samplingRatePerMillion":
		most = 1_000_000
	case "memoryThrottlingFactor":
		if number <= 0 || number > 1 {
			return fmt.Errorf("is %g, and must be more than 0 and at most 1", number)
		}
	case "userNamespaces.idsPerPod":
		if number < 1<<16 || number > math.MaxUint32 || math.Mod(number, 1<<16) != 0 {
			return fmt.Errorf("is %.0f, and must be a multiple of 65536 that fits 32 bits", number)
		}
	}
	switch {
	case least <= number && number <= most:
		return nil
	case math.IsInf(most, 1):
		return fmt.Errorf("is %.0f, and must be %.0f or more", number, least)
	}
	return fmt.Errorf("is %.0f, and must be from %.0f to %.0f", number, least, most)
}

// kubeletChoices returns nil for a field that is no choice.
func kubeletChoices(field string) []string {
	switch field {
	case "hairpinMode":
		return []string{"promiscuous-bridge", "hairpin-veth", "none"}
	case "cpuManagerPolicy":
		return []string{"none", "static"}
	case "memoryManagerPolicy":
		return []string{"None", "Static"}
	case "memoryReservationPolicy":
		return []string{"None", "TieredReservation"}
	case "topologyManagerPolicy":
		return []string{"none", "best-effort", "restricted", "single-numa-node"}
	case "topologyManagerScope":
		return []string{"container", "pod"}
	case "configMapAndSecretChangeDetectionStrategy":
		return []string{"Watch", "Cache", "Get"}
	case "imagePullCredentialsVerificationPolicy":
		return []string{"NeverVerify", "NeverVerifyPreloadedImages", "NeverVerifyAllowlistedImages", "AlwaysVerify"}
	case "enforceNodeAllocatable":
		return []string{
			"pods", "none", "system-reserved", "kube-reserved",
			"system-reserved-compressible", "kube-reserved-compressible",
		}
	}
	return nil
}

func checkKubeletText(field, text string) error {
	if choices := kubeletChoices(field); choices != nil {
		return checkOneOf(text, choices...)
	}
	mapping, key, _ := strings.Cut(field, ".")
	switch mapping {
	case "evictionHard", "evictionSoft", "evictionMinimumReclaim", "evictionSoftGracePeriod":
		return checkEviction(mapping, key, text)
	case "systemReserved", "kubeReserved":
		if known := []string{"cpu", "memory", "ephemeral-storage", "pid"}; !slices.Contains(known, key) {
			return unknownName("resource", key, known)
		}
		return checkQuantity(text, key != "cpu", true)
	case "reservedMemory":
		if key != "limits.memory" && !strings.HasPrefix(key, "limits.hugepages-") {
			return errors.New("only memory and hugepages-SIZE can be reserved")
		}
		return checkQuantity(text, true, false)
	case "containerLogMaxSize":
		return checkQuantity(text, true, true)
	case "qosReserved":
		if key != "memory" {
			return unknownName("resource", key, []string{"memory"})
		}
		return checkPattern(text, `(100|\d?\d)%`, "a percentage such as 50%")
	case "clusterDNS", "healthzBindAddress":
		_, err := parseAddress(text)
		return err
	case "reservedSystemCPUs":
		return checkCPUs(text)
	case "showHiddenMetricsForVersion":
		return checkPattern(text, `|1\.\d+`, "the minor version before this one, such as 1.36")
	case "tracing":
		if _, err := url.Parse("dns://" + text[strings.LastIndex(text, "/")+1:]); err != nil {
			return fmt.Errorf("%.100q is not an endpoint such as collector.example:4317", text)
		}
	case "tlsMinVersion":
		return checkTLSVersion(text)
	case "tlsCipherSuites":
		return checkCipherSuite(text)
	case "defaultPodSysctls":
		return checkSysctlValue(text)
	case "memorySwap":
		if text != "" {
			return checkOneOf(text, "NoSwap", "LimitedSwap")
		}
	}
	if d, err := time.ParseDuration(text); err == nil {
		return checkKubeletDuration(field, d)
	}
	return nil
}

func checkKubeletDuration(field string, d time.Duration) error {
	least, most := time.Duration(0), time.Duration(math.MaxInt64)
	switch field {
	case "syncFrequency", "fileCheckFrequency", "httpCheckFrequency", "nodeStatusUpdateFrequency",
		"cpuManagerReconcilePeriod", "runtimeRequestTimeout":
		// Upstream reads 0 as its default only in a file of its own. Here the kubelet would spin, or give up at once.
		if d <= 0 {
			return fmt.Errorf("is %s, and must be more than 0; leave it out for the default", d)
		}
	case "containerLogMonitorInterval":
		least = 3 * time.Second
	case "cpuCFSQuotaPeriod":
		least, most = time.Millisecond, time.Second
	case "crashLoopBackOff.maxContainerRestartPeriod":
		least, most = time.Second, 5*time.Minute
	case "shutdownGracePeriod", "shutdownGracePeriodCriticalPods":
		if d != 0 {
			least = time.Second
		}
	case "volumeStatsAggPeriod": // a negative one switches the statistics off
		return nil
	}
	switch {
	case d < least:
		return fmt.Errorf("is %s, and must be %s or more", d, least)
	case d > most:
		return fmt.Errorf("is %s, and must be %s or less", d, most)
	}
	return nil
}

func checkEviction(mapping, signal, text string) error {
	signals := []string{
		"memory.available", "allocatableMemory.available", "pid.available", "nodefs.available", "nodefs.inodesFree",
		"imagefs.available", "imagefs.inodesFree", "containerfs.available", "containerfs.inodesFree",
	}
	percent, isPercent := strings.CutSuffix(text, "%")
	isReclaim := mapping == "evictionMinimumReclaim"
	switch {
	case !slices.Contains(signals, signal):
		return unknownName("signal", signal, signals)
	case mapping == "evictionSoftGracePeriod":
		if d, err := time.ParseDuration(text); err != nil || d < 0 {
			return fmt.Errorf("%.100q is not a duration such as 90s", text)
		}
		return nil
	case !isPercent:
		return checkQuantity(text, true, isReclaim)
	}
	share, err := strconv.ParseFloat(percent, 64)
	valid := err == nil && 0 <= share && share <= 100
	if !valid || isReclaim && share == 0 {
		return fmt.Errorf("%.100q is not a percentage such as 10%%", text)
	}
	return nil
}

// checkQuantity accepts what Kubernetes does, except thousandths of what is only counted whole: 500m is half a byte.
func checkQuantity(text string, whole, mayBeZero bool) error {
	parts := regexp.MustCompile(`^\+?(\d+\.?\d*|\.\d+)([numkMGTPE]|[KMGTPE]i|[eE][-+]?\d+)?$`).FindStringSubmatch(text)
	switch {
	case parts == nil:
		return fmt.Errorf("%.100q is not a quantity such as 2, 500Mi or 1G", text)
	case whole && parts[2] == "m":
		return fmt.Errorf("%s is in thousandths; for megabytes write %[2]sM or %[2]sMi", text, parts[1])
	case !mayBeZero && strings.Trim(parts[1], "0.") == "":
		return fmt.Errorf("is %s, and must be more than 0", text)
	}
	return nil
}

func checkCPUs(text string) error {
	const pattern = `|\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*`
	if err := checkPattern(text, pattern, "a list of CPUs such as 0-1,4"); err != nil {
		return err
	}
	for part := range strings.SplitSeq(text, ",") {
		var low, high int
		if count, _ := fmt.Sscanf(part, "%d-%d", &low, &high); count == 2 && low > high {
			return fmt.Errorf("%s must have the lower number first", part)
		}
	}
	return nil
}

// kubeletConfig has the fields that depend on each other.
type kubeletConfig struct {
	ImageGCHighThresholdPercent, ImageGCLowThresholdPercent int
	ImageMinimumGCAge, ImageMaximumGCAge                    Duration
	SerializeImagePulls                                     bool
	RegistryPullQPS, RegistryBurst                          int
	MaxParallelImagePulls                                   int
	ShutdownGracePeriod, ShutdownGracePeriodCriticalPods    Duration
	ShutdownGracePeriodByPodPriority                        []json.RawMessage
	EvictionSoft, EvictionSoftGracePeriod                   map[string]string
	EnforceNodeAllocatable                                  []string
	CgroupsPerQOS                                           bool
	CgroupRoot, SystemCgroups                               string
	SystemReservedCgroup, KubeReservedCgroup                string
	ReservedSystemCPUs                                      string
	EnableSystemLogQuery, EnableSystemLogHandler            bool
	ImagePullCredentialsVerificationPolicy                  string
	PreloadedImagesVerificationAllowlist                    []string
	DefaultPodSysctls                                       map[string]string
}

// checkKubeletConfig checks how the fields that a node gets fit together, with upstream's defaults for the rest.
func checkKubeletConfig(fault faultFunc, fields Object, gates map[string]bool) {
	k := kubeletConfig{
		ImageGCHighThresholdPercent: 85,
		ImageGCLowThresholdPercent:  80,
		ImageMinimumGCAge:           Duration(2 * time.Minute),
		RegistryPullQPS:             5,
		RegistryBurst:               10,
		SerializeImagePulls:         true,
		EnforceNodeAllocatable:      []string{"pods"},
		CgroupsPerQOS:               true,
		EnableSystemLogHandler:      true,
	}
	if err := json.Unmarshal(toJSON(fields), &k); err != nil {
		fault("", err)
		return
	}
	k.check(fault, gates)
}

func (k kubeletConfig) check(fault faultFunc, gates map[string]bool) {
	refuse := func(broken bool, format string, args ...any) {
		if broken {
			fault("", fmt.Errorf(format, args...))
		}
	}
	refuse(k.ImageGCLowThresholdPercent >= k.ImageGCHighThresholdPercent,
		"imageGCLowThresholdPercent is %d, and must be less than imageGCHighThresholdPercent, which is %d",
		k.ImageGCLowThresholdPercent, k.ImageGCHighThresholdPercent)
	refuse(k.ImageMaximumGCAge > 0 && k.ImageMaximumGCAge <= k.ImageMinimumGCAge,
		"imageMaximumGCAge must be more than imageMinimumGCAge, which is %s", time.Duration(k.ImageMinimumGCAge))
	refuse(k.RegistryPullQPS > 0 && k.RegistryBurst == 0, "registryBurst is 0, which lets no image be pulled")
	refuse(k.SerializeImagePulls && k.MaxParallelImagePulls > 1,
		"maxParallelImagePulls needs serializeImagePulls: false")
	refuse(k.ShutdownGracePeriodCriticalPods > k.ShutdownGracePeriod,
		"shutdownGracePeriodCriticalPods must not be more than shutdownGracePeriod")
	refuse(len(k.ShutdownGracePeriodByPodPriority) > 0 && k.ShutdownGracePeriod > 0,
		"shutdownGracePeriodByPodPriority cannot stand beside shutdownGracePeriod")
	refuse(k.SystemCgroups != "" && k.CgroupRoot == "", "systemCgroups needs cgroupRoot")
	refuse(k.ReservedSystemCPUs != "" && cmp.Or(k.SystemReservedCgroup, k.KubeReservedCgroup) != "",
		"reservedSystemCPUs cannot stand beside systemReservedCgroup or kubeReservedCgroup")
	refuse(k.EnableSystemLogQuery && !k.EnableSystemLogHandler, "enableSystemLogQuery needs enableSystemLogHandler")
	const allowlisted = "NeverVerifyAllowlistedImages"
	refuse(len(k.PreloadedImagesVerificationAllowlist) > 0 && k.ImagePullCredentialsVerificationPolicy != allowlisted,
		"preloadedImagesVerificationAllowlist needs imagePullCredentialsVerificationPolicy: %s", allowlisted)
	refuse(len(k.DefaultPodSysctls) > 0 && !gates["DefaultPodSysctls"] && !gates["AllAlpha"],
		"defaultPodSysctls needs the feature gate DefaultPodSysctls")
	for _, signal := range sortedKeys(k.EvictionSoft) {
		off := k.EvictionSoft[signal] == "0%" || k.EvictionSoft[signal] == "100%"
		refuse(!off && k.EvictionSoftGracePeriod[signal] == "",
			"evictionSoft needs an evictionSoftGracePeriod for %s", signal)
	}
	fault("enforceNodeAllocatable", k.checkEnforcement())
}

func (k kubeletConfig) checkEnforcement() error {
	seen := map[string]bool{}
	for _, name := range k.EnforceNodeAllocatable {
		name = strings.TrimSuffix(name, "-compressible")
		switch {
		case seen[name]:
			return fmt.Errorf("it names %s twice", name)
		case name == "none" && len(k.EnforceNodeAllocatable) > 1:
			return errors.New("none cannot stand beside others")
		case name != "none" && !k.CgroupsPerQOS:
			return errors.New("it must be [] where cgroupsPerQOS is false")
		case name == "system-reserved" && k.SystemReservedCgroup == "":
			return errors.New("system-reserved needs systemReservedCgroup")
		case name == "kube-reserved" && k.KubeReservedCgroup == "":
			return errors.New("kube-reserved needs kubeReservedCgroup")
		}
		seen[name] = true
	}
	return nil
}
