package reason

import "slices"

// These codes are about Kubernetes' control plane.
const (
	KubernetesSettingsInvalid Code = "KubernetesSettingsInvalid"
	APIServerFailed           Code = "APIServerFailed"
	APIServerEtcdUnreachable  Code = "APIServerEtcdUnreachable"
	KMSUnavailable            Code = "KMSUnavailable"
	SchedulerFailed           Code = "SchedulerFailed"
	ControllerManagerFailed   Code = "ControllerManagerFailed"
	LeaderStarting            Code = "LeaderStarting"
	LeaseLost                 Code = "LeaseLost"
	ActiveControllerFailed    Code = "ActiveControllerFailed"
	AddonServiceFailed        Code = "AddonServiceFailed"
)

// These codes are about the kubelet, its Node and its pods.
const (
	KubeletFailed        Code = "KubeletFailed"
	KubeNodeUnregistered Code = "KubeNodeUnregistered"
	KubeNodeNotReported  Code = "KubeNodeNotReported"
	KubeNodeNotReady     Code = "KubeNodeNotReady"
	KubeNodeTainted      Code = "KubeNodeTainted"
	PodRangeNotSet       Code = "PodRangeNotSet"
	VolumeServiceFailed  Code = "VolumeServiceFailed"
	ReservationFailed    Code = "ReservationFailed"
	KubeletNotHeld       Code = "KubeletNotHeld"
	PodsNotStopped       Code = "PodsNotStopped"
)

// These codes are about the network that pods and Services use.
const (
	ClusterDNSFailed         Code = "ClusterDNSFailed"
	DNSForwardingLoop        Code = "DNSForwardingLoop"
	ServiceProxyFailed       Code = "ServiceProxyFailed"
	ServiceRulesStale        Code = "ServiceRulesStale"
	NetworkPolicyFailed      Code = "NetworkPolicyFailed"
	LoadBalancerNotAnnounced Code = "LoadBalancerNotAnnounced"
)

func kubernetesCodes() []Entry {
	return slices.Concat(kubeControlPlaneCodes(), kubeletCodes(), kubeNetworkCodes())
}

func kubeControlPlaneCodes() []Entry {
	return []Entry{
		{
			Code:    KubernetesSettingsInvalid,
			Meaning: "A component of Kubernetes refuses the flags or the configuration that it was given.",
			Advice:  `correct the setting that the error names, and apply the configuration again`,
		},
		{
			Code:    APIServerFailed,
			Meaning: "The apiserver has stopped or cannot start. The kubernetes process restarts with it.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    APIServerEtcdUnreachable,
			Meaning: "The apiserver waits to start, because its etcd does not answer.",
			Advice: `if etcd is external, check its endpoints and certificates in the configuration; ` +
				`otherwise see its state with "{keelson} status"`,
		},
		{
			Code:    KMSUnavailable,
			Meaning: "The apiserver waits to start, because the external KMS that protects Secrets does not work.",
			Advice:  `check the KMS, and its endpoint and certificates in the configuration`,
		},
		{
			Code:    SchedulerFailed,
			Meaning: "The scheduler has stopped or cannot start.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    ControllerManagerFailed,
			Meaning: "The controller-manager, or one of its controllers, has stopped or cannot start.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    LeaderStarting,
			Meaning: "The scheduler or the controller-manager has won its lease, and is filling its caches.",
			Advice:  `wait; if it lasts, read "{keelson} logs {service}"`,
		},
		{
			Code:    LeaseLost,
			Meaning: "The scheduler or the controller-manager has lost its lease, and stands for election again.",
			Advice:  `wait; if it recurs, the apiserver or etcd is slow, so read "{keelson} logs apiserver"`,
		},
		{
			Code:    ActiveControllerFailed,
			Meaning: "The service that writes Nodes' roles, local volumes and load balancers' addresses has failed.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    AddonServiceFailed,
			Meaning: "The service that applies add-ons has failed. An add-on that fails does not cause this.",
			Advice:  `read "{keelson} logs {service}"`,
		},
	}
}

func kubeletCodes() []Entry {
	const inspectNode = `read "{keelson} logs kubelet --severity warn", and "keelson kubectl describe node {node}"`
	return []Entry{
		{
			Code:    KubeletFailed,
			Meaning: "The kubelet has stopped or cannot start. Its pods keep running.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    KubeNodeUnregistered,
			Meaning: "The kubelet has not registered its Node with Kubernetes.",
			Advice:  inspectNode,
		},
		{
			Code:    KubeNodeNotReported,
			Meaning: "The kubelet has not updated its Node since the machine booted.",
			Advice:  inspectNode,
		},
		{
			Code:    KubeNodeNotReady,
			Meaning: "The Node is not Ready in Kubernetes.",
			Advice:  inspectNode,
		},
		{
			Code:    KubeNodeTainted,
			Meaning: "The Node is Ready, but the controller-manager has not lifted the taint that keeps pods off it.",
			Advice:  inspectNode,
		},
		{
			Code:    PodRangeNotSet,
			Meaning: "The node could not record the range of its pods' addresses on its Node.",
			Advice:  inspectNode,
		},
		{
			Code:    VolumeServiceFailed,
			Meaning: "The service that makes, resizes and erases local volumes has failed. Their data is untouched.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    ReservationFailed,
			Meaning: "The node could not reserve memory, CPU and disk time for the system.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    KubeletNotHeld,
			Meaning: "At a shutdown the kubelet did not answer, so pods stop after Kubernetes instead of before it.",
			Advice:  `wait; the shutdown goes on, and pods still get their grace periods`,
		},
		{
			Code:    PodsNotStopped,
			Meaning: "The node could not stop its pods gracefully, because containerd did not answer.",
			Advice:  `read "{keelson} logs containerd"`,
		},
	}
}

func kubeNetworkCodes() []Entry {
	return []Entry{
		{
			Code:    ClusterDNSFailed,
			Meaning: "The node's DNS server for pods cannot listen, or cannot follow the cluster's Services.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    DNSForwardingLoop,
			Meaning: "The name server of a node or a stub domain sends queries back to cluster DNS. It is not asked.",
			Advice:  `have that server forward only the cluster's domain here, or name another server in its place`,
		},
		{
			Code:    ServiceProxyFailed,
			Meaning: "The service proxy cannot start. The rules that it last wrote stay in force.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    ServiceRulesStale,
			Meaning: "Changes to Services are not reaching this node's nftables.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    NetworkPolicyFailed,
			Meaning: "NetworkPolicies cannot be loaded. The last rules stay in force, and new pods may have to wait.",
			Advice:  `read "{keelson} logs {service}"`,
		},
		{
			Code:    LoadBalancerNotAnnounced,
			Meaning: "The node cannot announce the addresses of the load balancers that it has been given.",
			Advice:  `read "{keelson} logs {service}"`,
		},
	}
}
