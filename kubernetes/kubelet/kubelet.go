// Package kubelet runs upstream's kubelet, and follows its Node.
package kubelet

import (
	"context"
	"fmt"
	"net"
	"time"

	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubelet/app"
	"k8s.io/kubernetes/pkg/kubelet"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/kubernetes/certcheck"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/kubernetes/kubelet/gate"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// Reports are called whenever what they are told of the node's pods changes.
type Reports struct {
	StopOrder func(kubelink.StopOrder)
	PodPorts  func(kubelink.PodPorts)
}

// Service returns the service "kubelet". Once started, it rides out the loss of the apiserver or of containerd. It
// calls containerd through the gate.
func Service(
	node kubelink.Config,
	api *graph.Value[component.APIServer],
	containerd *graph.Value[string],
	cluster *graph.Value[kubelink.Cluster],
	toRuntime *gate.Gate,
	machine *Machine,
	report Reports,
) graph.Service {
	s := service{node: node, cluster: cluster, gate: toRuntime, machine: machine, report: report}
	return graph.Service{
		Name:    kubelink.Kubelet,
		Reason:  reason.KubeletFailed,
		Watches: graph.Keys(api, containerd, cluster),
		Run: func(ctx context.Context) error {
			if _, err := api.Wait(ctx); err != nil {
				return err
			}
			socket, err := containerd.Wait(ctx)
			if err != nil {
				return err
			}
			return s.run(ctx, socket)
		},
	}
}

type service struct {
	node    kubelink.Config
	cluster *graph.Value[kubelink.Cluster]
	gate    *gate.Gate
	machine *Machine
	report  Reports
}

func (s service) run(ctx context.Context, socket string) error {
	server, err := configure(s.node, socket)
	if err != nil {
		return err
	}
	err = discardCheckpoints(klog.FromContext(ctx), server.RootDirectory, &server.KubeletConfiguration)
	if err != nil {
		return err
	}
	dependencies, err := app.UnsecuredDependencies(ctx, server, feature.DefaultFeatureGate)
	if err != nil {
		return err
	}
	client, err := component.Client(s.node, kubecerts.Kubelet)
	if err != nil {
		return err
	}
	own := component.Informers(client, "", "spec.nodeName="+s.node.NodeName)
	if err := component.FollowPods(ctx, own, gate.StopOrder, s.report.StopOrder); err != nil {
		return err
	}
	if err := component.FollowPods(ctx, own, podPorts, s.report.PodPorts); err != nil {
		return err
	}
	checker := &certcheck.Checker{}
	go checker.Follow(ctx, s.cluster)
	s.interpose(ctx, checker, dependencies)
	go awaitListener(ctx)
	return app.Run(ctx, server, dependencies, feature.DefaultFeatureGate)
}

// interpose wraps the kubelet's clients of containerd and the apiserver, and its authenticator. app.Run makes them
// itself. Its last step before it builds the kubelet around them is to call the OOM adjuster.
func (s service) interpose(ctx context.Context, checker *certcheck.Checker, dependencies *kubelet.Dependencies) {
	adjust := dependencies.OOMAdjuster.ApplyOOMScoreAdj
	dependencies.OOMAdjuster.ApplyOOMScoreAdj = func(pid, score int) error {
		dependencies.Auth = checkedAuth{ownMetrics{dependencies.Auth}, checker}
		runtime := dependencies.RemoteRuntimeService
		if s.node.Platform.HasMetadataService() {
			runtime = withMetadataAccess(ctx, runtime, s.node.MetadataNamespaces)
		}
		dependencies.RemoteRuntimeService = s.gate.Around(appArmorOnRequest{runtime})
		dependencies.KubeClient = registrar{dependencies.KubeClient, s.machine}
		return adjust(pid, score)
	}
}

// awaitListener makes the service ready once the kubelet accepts connections.
func awaitListener(ctx context.Context) {
	address := fmt.Sprintf("127.0.0.1:%d", layout.KubeletPort)
	for retry.Sleep(ctx, 250*time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			conn.Close()
			graph.Ready(ctx)
			return
		}
	}
}
