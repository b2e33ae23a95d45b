package kubelink

import "slices"

// The services of the kubernetes process.
const (
	APIServer         = "apiserver"
	Scheduler         = "scheduler"
	ControllerManager = "controller-manager"
	Kubelet           = "kubelet"
	Node              = "node"
	Proxy             = "proxy"
	DNS               = "dns"
	Policy            = "network-policy"
	Announcer         = "announcer"
	Volumes           = "volumes"
	ActiveController  = "lead"
	Addons            = "addons"
)

// The services of PID 1 that the process depends on. It runs a stand-in under each name, so that its services wait for
// the real one when the two graphs are merged.
const (
	Consensus  = "consensus"
	Containerd = "containerd"
	Relay      = "relay"
	Membership = "membership"
	Rollout    = "rollout"
	Settings   = "settings"
)

// Group is the heading under which the process's services are listed.
const Group = "Kubernetes"

// A Service is what PID 1 shows of one of the process's services even while that does not run.
type Service struct{ Name, Description string }

// Services lists what the process may run, in order.
func Services() []Service {
	return []Service{
		{APIServer, "Runs kube-apiserver"},
		{Scheduler, "Runs kube-scheduler, while this controller holds its lease"},
		{ControllerManager, "Runs kube-controller-manager, while it holds its lease"},
		{ActiveController, "Keeps Nodes and API endpoints in step with the membership"},
		{Addons, "Applies the add-ons of the configuration"},
		{Kubelet, "Runs the kubelet"},
		{Node, "Reports whether this node's Node object is Ready"},
		{Proxy, "Routes traffic to Services, as kube-proxy does"},
		{DNS, "Answers pods' DNS queries"},
		{Policy, "Enforces NetworkPolicies"},
		{Announcer, "Announces the addresses of LoadBalancer Services on the LAN"},
		{Volumes, "Manages this node's local PersistentVolumes"},
	}
}

// StartsOnce reports whether upstream cannot start a service twice in one process. To restart it, the process is
// restarted.
func StartsOnce(service string) bool {
	return service == APIServer || service == Kubelet || service == Proxy
}

// Off says why the process does not run a service, or returns "" if it does.
func (c Config) Off(service string) string {
	controlPlane := []string{APIServer, Scheduler, ControllerManager, ActiveController, Addons}
	switch {
	case c.ControlPlane == nil && slices.Contains(controlPlane, service):
		return "this node is not a controller"
	case service == Proxy && !c.Proxy, service == DNS && !c.DNS, service == Policy && !c.PodNetwork:
		return "the configuration switches it off"
	case service == Announcer && len(c.LoadBalancerRanges) == 0:
		return "the configuration has no range for load balancers"
	}
	return ""
}
