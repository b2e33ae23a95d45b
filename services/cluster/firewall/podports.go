package firewall

import (
	"fmt"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// SetPodPorts opens ports to members and pods, in place of those of the last call. They stay open while the kubernetes
// process is away, as its pods stay running.
func (f *Firewall) SetPodPorts(ports kubelink.PodPorts) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.podPorts = ports
	f.changed.Notify()
}

func (f *Firewall) declaredPodPorts() kubelink.PodPorts {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.podPorts
}

// addPodPorts adds the chain that opens the pods' ports. A pod may declare a port without holding it, so the chain
// leaves out every server of the node's own that is not open to members and pods anyway.
func (r *ruleset) addPodPorts() {
	r.add("chain pod-ports {")
	r.add(fmt.Sprintf("ip daddr { 127.0.0.0/8, %s } return", layout.DNSAddress))
	r.add(fmt.Sprintf("ip6 daddr %s return", layout.DNSAddress6))
	r.allowPodPorts("tcp", r.podPorts.TCP, layout.EtcdClientPort, layout.EtcdPeerPort, layout.DNSServicePort)
	r.allowPodPorts("udp", r.podPorts.UDP, layout.WireGuardPort, layout.DNSServicePort)
	r.allowPodPorts("sctp", r.podPorts.SCTP)
	r.add("}")
}

func (r *ruleset) allowPodPorts(protocol string, declared []uint16, own ...uint16) {
	open := slices.DeleteFunc(slices.Clone(declared), func(port uint16) bool { return slices.Contains(own, port) })
	if len(open) > 0 {
		r.allow(protocol+" dport "+portSet(open), config.FromMembers, config.FromPods)
	}
}

func portSet[Port int | uint16](ports []Port) string {
	texts := make([]string, len(ports))
	for i, port := range ports {
		texts[i] = fmt.Sprint(port)
	}
	return "{ " + strings.Join(texts, ", ") + " }"
}
