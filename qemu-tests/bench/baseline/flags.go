package main

// These are kubeadm's settings, but for four things: deadlines are stretched as
// Keelson's are; the cgroup driver is cgroupfs, with no systemd; the proxy
// uses nftables; and the kubelet's certificates are made beforehand.
// The apiserver also has Keelson's audit policy and its encryption of Secrets.

import (
	"fmt"
	"net/netip"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kubernetes/kms"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/node/identity"
)

func etcd(id *identity.Identity, address netip.Addr) (string, string) {
	return fmt.Sprintf(`--name=%[1]s --data-dir=%[2]s --initial-cluster=%[1]s=https://%[3]s:2380
		--listen-client-urls=https://127.0.0.1:2379,https://%[3]s:2379 --advertise-client-urls=https://%[3]s:2379
		--listen-peer-urls=https://%[3]s:2380 --initial-advertise-peer-urls=https://%[3]s:2380
		--listen-metrics-urls=http://127.0.0.1:2381
		--cert-file=%[4]s --key-file=%[4]s --trusted-ca-file=%[5]s --client-cert-auth=true
		--peer-cert-file=%[4]s --peer-key-file=%[4]s --peer-trusted-ca-file=%[5]s --peer-client-cert-auth=true
		--snapshot-count=10000 --feature-gates=InitialCorruptCheck=true --watch-progress-notify-interval=5s
		--heartbeat-interval=%[6]d00 --election-timeout=%[6]d000`,
		id.Name, layout.EtcdData, address, dir.Certificate(member), dir.Bundle(pki.Etcd), id.Cluster.Slowdown), ""
}

func pair(certificate, key string, h kubecerts.Component) string {
	return fmt.Sprintf(" --%s=%s --%s=%[2]s ", certificate, dir.Certificate(h), key)
}

func apiserver(id *identity.Identity, address netip.Addr) (string, string) {
	return fmt.Sprintf(
		`--advertise-address=%s --secure-port=6443 --service-cluster-ip-range=%s --allow-privileged=true
		--authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
		--enable-bootstrap-token-auth=true --client-ca-file=%s
		--service-account-key-file=%s --service-account-signing-key-file=%s
		--service-account-issuer=https://kubernetes.default.svc.cluster.local
		--kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
		--requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
		--requestheader-extra-headers-prefix=X-Remote-Extra-
		--requestheader-client-ca-file=%s --requestheader-allowed-names=%s
		--etcd-servers=https://127.0.0.1:2379 --etcd-cafile=%s --etcd-healthcheck-timeout=%[9]ds
		--etcd-readycheck-timeout=%[9]ds
		--encryption-provider-config=CONFIG --audit-policy-file=/etc/audit.yaml --audit-log-path=%[10]s/audit.log
		--audit-log-maxsize=32 --audit-log-maxbackup=1`,
		address,
		id.ServiceRanges()[0],
		dir.Bundle(pki.Kubernetes),
		dir.Bundle(pki.ServiceAccount),
		dir.SigningKey(pki.ServiceAccount),
		dir.Bundle(
			pki.FrontProxy,
		),
		kubecerts.FrontProxyUser,
		dir.Bundle(pki.Etcd),
		2*id.Cluster.Slowdown,
		layout.Data,
	) +
		pair("tls-cert-file", "tls-private-key-file", kubecerts.APIServerServing) +
		pair("kubelet-client-certificate", "kubelet-client-key", kubecerts.APIServerToKubelet) +
		pair("proxy-client-cert-file", "proxy-client-key-file", kubecerts.APIServerFrontProxy) +
		pair("etcd-certfile", "etcd-keyfile", kubecerts.APIServerToEtcd), kms.Configuration
}

func elected(id *identity.Identity, h kubecerts.Component) string {
	slow := id.Cluster.Slowdown
	return fmt.Sprintf(
		`--bind-address=127.0.0.1 --kubeconfig=%[1]s --authentication-kubeconfig=%[1]s --authorization-kubeconfig=%[1]s
		--leader-elect=true --leader-elect-lease-duration=%ds --leader-elect-renew-deadline=%ds
		--leader-elect-retry-period=%ds `,
		dir.Kubeconfig(h),
		15*slow,
		10*slow,
		2*slow,
	)
}

func scheduler(id *identity.Identity, _ netip.Addr) (string, string) {
	return elected(id, kubecerts.Scheduler), ""
}

func controllerManager(id *identity.Identity, _ netip.Addr) (string, string) {
	return elected(
		id,
		kubecerts.ControllerManager,
	) + fmt.Sprintf(
		`--client-ca-file=%[1]s --root-ca-file=%[1]s --cluster-signing-cert-file=%[1]s
		--cluster-signing-key-file=%s --requestheader-client-ca-file=%s --service-account-private-key-file=%s
		--use-service-account-credentials=true --controllers=*,bootstrapsigner,tokencleaner --cluster-name=kubernetes
		--allocate-node-cidrs=true --cluster-cidr=%s --service-cluster-ip-range=%s --node-monitor-grace-period=%ds
		--node-startup-grace-period=%ds`,
		dir.Bundle(
			pki.Kubernetes,
		),
		dir.SigningKey(pki.Kubernetes),
		dir.Bundle(pki.FrontProxy),
		dir.SigningKey(pki.ServiceAccount),
		id.ClusterPodRanges()[0],
		id.ServiceRanges()[0],
		50*id.Cluster.Slowdown,
		60*id.Cluster.Slowdown,
	), ""
}

func containerd(*identity.Identity, netip.Addr) (string, string) {
	return "--config=/etc/containerd/config.toml", ""
}

// withoutCgroups is what Keelson sets for a kubelet in namespaces. The baseline's containerd could start no pod
// there, and the benchmark of the API has none.
const withoutCgroups = `cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: 0%}
imageGCHighThresholdPercent: 100
featureGates: {KubeletInUserNamespace: true}
`

func (s system) kubelet(id *identity.Identity, address netip.Addr) (string, string) {
	arguments, config := kubelet(id, address)
	if s.InNamespaces {
		config += withoutCgroups
	}
	return arguments, config
}

func (s system) kubeProxy(id *identity.Identity, address netip.Addr) (string, string) {
	arguments, config := kubeProxy(id, address)
	if s.InNamespaces { // the size of the table is the host's to set
		config += "conntrack: {maxPerCore: 0}\n"
	}
	return arguments, config
}

func kubelet(id *identity.Identity, address netip.Addr) (string, string) {
	return fmt.Sprintf(
			"--config=CONFIG --kubeconfig=%s --node-ip=%s",
			dir.Kubeconfig(kubecerts.Kubelet),
			address,
		), fmt.Sprintf(
			`
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: %s}}
tlsCertFile: %s
tlsPrivateKeyFile: %[2]s
clusterDNS: [%s]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix://%s
volumePluginDir: /var/lib/kubelet/volumeplugins
makeIPTablesUtilChains: false
nodeLeaseDurationSeconds: %d
nodeStatusUpdateFrequency: %ds
nodeStatusReportFrequency: 5m
`,
			dir.Bundle(pki.Kubernetes),
			dir.Certificate(kubecerts.KubeletServing),
			layout.DNSAddress,
			layout.ContainerdSocket,
			40*id.Cluster.Slowdown,
			10*id.Cluster.Slowdown,
		)
}

func kubeProxy(id *identity.Identity, _ netip.Addr) (string, string) {
	return "--config=CONFIG --hostname-override=" + id.Name, fmt.Sprintf(`
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
clusterCIDR: %s
clientConnection: {kubeconfig: %s}
`, id.ClusterPodRanges()[0], dir.Kubeconfig(kubecerts.Proxy))
}

// One CoreDNS runs beside the rest, where kubeadm would run two, in pods.
func coreDNS(*identity.Identity, netip.Addr) (string, string) {
	return "-conf CONFIG", fmt.Sprintf(`.:53 {
	errors
	health
	ready
	kubernetes cluster.local in-addr.arpa ip6.arpa {
		kubeconfig %s
		pods insecure
		fallthrough in-addr.arpa ip6.arpa
		ttl 30
	}
	prometheus :9153
	forward . /etc/resolv.conf
	cache 30
	loop
	reload
	loadbalance
}
`, dir.Kubeconfig(kubecerts.DNS))
}
