package kubelet

import "k8s.io/kubernetes/cmd/kubelet/app/options"

// withoutCgroups sets the kubelet up for a node in namespaces, which can only read its host's cgroups.
// It comes after the operator's settings, so that one configuration serves both kinds of node.
func withoutCgroups(server *options.KubeletServer) {
	server.RuntimeCgroups = ""
	c := &server.KubeletConfiguration
	c.CgroupsPerQOS, c.EnforceNodeAllocatable = false, nil
	c.CgroupRoot, c.KubeletCgroups, c.SystemCgroups = "", "", ""
	c.KubeReservedCgroup, c.SystemReservedCgroup = "", ""
	c.OOMScoreAdj = 0
	// How the host is set up is not the node's affair.
	c.FailCgroupV1, c.FailSwapOn = false, false
	// What the kubelet would measure is the host's memory and disk, which no eviction or deleted image would free.
	c.EvictionHard, c.EvictionSoft, c.EvictionSoftGracePeriod = nil, nil, nil
	c.ImageGCHighThresholdPercent = 100
}
