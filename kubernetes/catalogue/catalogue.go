// Package catalogue lists what upstream's components take. Only configgen links it.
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

// The flags that are not the operator's: by the name of their set, or by a pattern.
const (
	// Logs, metrics and gates are the whole process's.
	processWide = `set:logs set:metrics set:global feature-gates emulated-version min-compatibility-version`
	// The scheduler and controller-manager have no ports, and package election elects them.
	embedded = processWide + ` set:secure-serving set:authentication set:authorization leader-elect* kubeconfig master write-config-to `

	ownAPIServer = processWide + ` secure-port bind-address advertise-address tls-cert-file tls-private-key-file client-ca-file cert-dir allow-privileged
		etcd-servers etcd-servers-overrides etcd-prefix etcd-cafile etcd-certfile etcd-keyfile storage-backend endpoint-reconciler-type
		service-cluster-ip-range service-node-port-range service-account-issuer service-account-signing-*
		kubelet-certificate-authority kubelet-client-* proxy-client-* requestheader-client-ca-file requestheader-allowed-names
		enable-admission-plugins disable-admission-plugins admission-control admission-control-config-file`
	ownManager = embedded + `service-account-private-key-file root-ca-file cluster-signing-cert-file cluster-signing-key-file use-service-account-credentials
		allocate-node-cidrs cluster-cidr service-cluster-ip-range`
	ownKubelet = `kubeconfig bootstrap-kubeconfig config config-dir hostname-override node-ip root-dir runtime-cgroups cloud-provider cert-dir`
)

func flagTypes(sets cliflag.NamedFlagSets, own string) map[string]string {
	types := map[string]string{}
	for name, set := range sets.FlagSets {
		set.VisitAll(func(f *pflag.Flag) {
			types[f.Name] = f.Value.Type()
			if slices.ContainsFunc(strings.Fields(own), func(pattern string) bool {
				matched, _ := path.Match(pattern, f.Name) // the patterns are those above
				return matched || pattern == "set:"+strings.ReplaceAll(name, " ", "-")
			}) {
				types[f.Name] = ""
			}
		})
	}
	return types
}

// Read returns their flags, feature gates and admission plugins.
func Read() (config.Upstream, error) {
	m, err := manageroptions.NewKubeControllerManagerOptions()
	if err != nil {
		return config.Upstream{}, err
	}
	var kubeletFlags cliflag.NamedFlagSets
	kubelet.NewKubeletFlags().AddFlags(kubeletFlags.FlagSet("kubelet"))
	u := config.Upstream{
		FeatureGates:     map[string]*bool{},
		AdmissionPlugins: slices.Sorted(slices.Values(kubeapiserver.AllOrderedPlugins)),
		Flags: map[string]map[string]string{
			"apiserver": flagTypes(apiserver.NewServerRunOptions().Flags(), ownAPIServer),
			"controllerManager": flagTypes(
				m.Flags(
					manager.KnownControllers(),
					manager.ControllersDisabledByDefault(),
					manager.ControllerAliases(),
				),
				ownManager,
			),
			"scheduler": flagTypes(*scheduler.NewOptions().Flags, embedded),
			"kubelet":   flagTypes(kubeletFlags, ownKubelet),
		},
	}
	for name, spec := range feature.DefaultMutableFeatureGate.GetAll() {
		if u.FeatureGates[string(name)] = nil; spec.LockToDefault {
			u.FeatureGates[string(name)] = new(spec.Default)
		}
	}
	return u, nil
}
