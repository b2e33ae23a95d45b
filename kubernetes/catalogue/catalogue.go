// Package catalogue lists the flags, feature gates and admission plugins that upstream's components take, so that the
// configuration can be checked without linking them. Only configgen links it.
package catalogue

import (
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/util/feature"
	cliflag "k8s.io/component-base/cli/flag"
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	manager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	manageroptions "k8s.io/kubernetes/cmd/kube-controller-manager/app/options"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	kubelet "k8s.io/kubernetes/cmd/kubelet/app/options"
	kubeapiserver "k8s.io/kubernetes/pkg/kubeapiserver/options"

	"github.com/keelson-os/keelson/api/config"
)

// These list the flags that an operator may not set. A word is a pattern of names, or "set:" and the name of a set.
const (
	// Logs, metrics and feature gates belong to the whole process.
	processWide = `set:logs set:metrics set:global feature-gates emulated-version min-compatibility-version`
	// Package secureport serves the scheduler's and the controller-manager's ports, and package election elects them.
	embedded = processWide + `
		set:secure-serving set:authentication set:authorization leader-elect* kubeconfig master write-config-to`

	ownAPIServer = processWide + `
		secure-port bind-address advertise-address tls-cert-file tls-private-key-file client-ca-file cert-dir
		allow-privileged etcd-servers etcd-servers-overrides etcd-prefix etcd-cafile etcd-certfile etcd-keyfile
		storage-backend endpoint-reconciler-type service-cluster-ip-range service-node-port-range
		service-account-issuer service-account-signing-* kubelet-certificate-authority kubelet-client-*
		proxy-client-* requestheader-client-ca-file requestheader-allowed-names
		enable-admission-plugins disable-admission-plugins admission-control admission-control-config-file`
	ownManager = embedded + `
		service-account-private-key-file root-ca-file cluster-signing-cert-file cluster-signing-key-file
		use-service-account-credentials allocate-node-cidrs cluster-cidr service-cluster-ip-range`
	ownKubelet = `kubeconfig bootstrap-kubeconfig config config-dir hostname-override node-ip root-dir
		runtime-cgroups cloud-provider cert-dir`
)

// flagTypes returns the type of each flag by its name. It is "" for a flag that own lists.
func flagTypes(sets cliflag.NamedFlagSets, own string) map[string]string {
	types := map[string]string{}
	for setName, set := range sets.FlagSets {
		set.VisitAll(func(f *pflag.Flag) {
			types[f.Name] = f.Value.Type()
			if isListed(own, setName, f.Name) {
				types[f.Name] = ""
			}
		})
	}
	return types
}

func isListed(list, set, flag string) bool {
	for pattern := range strings.FieldsSeq(list) {
		matched, _ := path.Match(pattern, flag) // The patterns above are valid.
		if matched || pattern == "set:"+strings.ReplaceAll(set, " ", "-") {
			return true
		}
	}
	return false
}

// Read returns the flags, feature gates and admission plugins of the Kubernetes that is linked.
func Read() (config.Upstream, error) {
	m, err := manageroptions.NewKubeControllerManagerOptions()
	if err != nil {
		return config.Upstream{}, err
	}
	disabled := manager.ControllersDisabledByDefault()
	managerFlags := m.Flags(manager.KnownControllers(), disabled, manager.ControllerAliases())
	var kubeletFlags cliflag.NamedFlagSets
	kubelet.NewKubeletFlags().AddFlags(kubeletFlags.FlagSet("kubelet"))
	return config.Upstream{
		AdmissionPlugins: slices.Sorted(slices.Values(kubeapiserver.AllOrderedPlugins)),
		Flags: map[string]map[string]string{
			"apiserver":         flagTypes(apiserver.NewServerRunOptions().Flags(), ownAPIServer),
			"controllerManager": flagTypes(managerFlags, ownManager),
			"scheduler":         flagTypes(*scheduler.NewOptions().Flags, embedded),
			"kubelet":           flagTypes(kubeletFlags, ownKubelet),
		},
		FeatureGates: featureGates(),
	}, nil
}

// featureGates returns the value to which each gate is locked, or nil for one that may be set.
func featureGates() map[string]*bool {
	gates := map[string]*bool{}
	for name, spec := range feature.DefaultMutableFeatureGate.GetAll() {
		gates[string(name)] = nil
		if spec.LockToDefault {
			gates[string(name)] = new(spec.Default)
		}
	}
	return gates
}
