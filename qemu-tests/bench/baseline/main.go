// Baseline is PID 1 of the system that the benchmark compares Keelson with. It
// prepares the machine as Keelson does, and then starts upstream's own binaries.
// It links none of them, and has no node API. A machine that is named as a worker runs only containerd, the kubelet and
// the proxy.
//
// It starts them in Keelson's order, each when what it calls is ready. Started
// all at once, they crowd each other out and take far longer.
package main

import (
	"context"
	"encoding/base64"
	"errors"
	"io/fs"
	"log"
	"net/netip"
	"os"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/console"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/init/machine"
	"github.com/keelson-os/keelson/network/hosts"
	"github.com/keelson-os/keelson/network/podnet"
	"github.com/keelson-os/keelson/network/uplink"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
	"github.com/keelson-os/keelson/services/node/power"
)

const (
	dir                         = kubecerts.Dir(layout.KubeCredentials)
	member  kubecerts.Component = "etcd"
	masters                     = "system:masters"
)

var pkiFormat = atomicfile.Format[pki.Set]{Name: "keelson-pki", Version: 1}

type system struct {
	machine.Machine
	logs     *logs.Store
	self     *graph.Value[*identity.Identity]
	address  *graph.Value[netip.Addr]
	prepared *graph.Value[struct{}]
}

func main() {
	if os.Getpid() != 1 {
		log.Fatal("this program runs only as the first process of a machine")
	}
	m, err := machine.New()
	if err != nil {
		log.Fatal(err)
	}
	s := system{
		m,
		&logs.Store{},
		graph.NewValue[*identity.Identity]("identity"),
		graph.NewValue[netip.Addr]("address"),
		graph.NewValue[struct{}]("files"),
	}
	g, err := graph.New(s.logs.Logger, s.services()...)
	if err != nil {
		log.Fatal(err)
	}
	go console.Narrate(context.Background(), g.Statuses, m.Console.Say)
	g.Run(context.Background())
}

func (s system) services() []graph.Service {
	hardware := machine.NewOutputs()
	var (
		leases     = graph.NewValue[uplink.Leases]("leases")
		plan       = graph.NewValue[uplink.Plan]("plan")
		network    = graph.NewValue[uplink.State]("network")
		seed       = graph.NewValue[identity.Search]("seed")
		names      = graph.NewValue[hosts.Names]("names")
		ranges     = graph.NewValue[podnet.Settings]("ranges")
		resolvable = graph.NewValue[hosts.Written]("hosts")
		podNetwork = graph.NewValue[podnet.Ready]("pod network")
		pause      = graph.NewValue[struct{}]("pause image")
		stored     = graph.NewValue[struct{}]("etcd")
		provider   = graph.NewValue[struct{}]("the KMS provider")
		api        = graph.NewValue[struct{}]("the apiserver")
		own        = graph.NewValue[hosts.Names]("own names")
		peers      = graph.NewValue[hosts.Peers]("peers")
		controller = graph.NewValue[struct{}]("the controller's role")
	)
	static := graph.Service{Name: "plan", Provides: graph.Keys(plan), Run: func(ctx context.Context) error {
		plan.Provide(ctx, uplink.Plan{Known: true})
		return nil
	}}
	all := append(
		s.Services(hardware, s.logs, power.NewSwitch()),
		uplink.Uplink{
			LinkType:   s.LinkType,
			ResolvConf: layout.ResolvConf,
			Devices:    hardware.Devices,
			Plan:       plan,
			State:      leases,
		}.Service(),
		uplink.Choose(leases, network, s.address),
		s.Seed.Service(hardware.Devices, seed),
		identity.Provider{
			Source:      s.Seed,
			Adoption:    &identity.Adoption{},
			Announce:    s.Console.Say,
			State:       hardware.State,
			Seed:        seed,
			Identity:    s.self,
			Names:       names,
			Pods:        ranges,
			OnBootstrap: func(string, *config.File) error { return nil },
			Prepare:     func() error { return nil },
		}.Service(),
		static,
		s.locate(names, own, peers),
		s.serveWorkers(controller),
		hosts.Service(layout.Hosts, own, s.address, peers, resolvable),
		graph.Service{
			Name:     "files",
			Needs:    graph.Keys(s.self, s.address, resolvable, hardware.Data),
			Provides: graph.Keys(s.prepared),
			Run:      s.prepare,
		},
		s.run("etcd", etcd, controller),
		s.await("http://127.0.0.1:2381/readyz", stored, controller),
		s.encrypt(provider, controller),
		s.run("kube-apiserver", apiserver, stored, provider),
		s.await("https://"+layout.APIServerAlias+":6443/readyz", api),
		s.run("kube-controller-manager", controllerManager, api, controller),
		s.run("kube-scheduler", scheduler, api, controller),
		s.run("coredns", coreDNS, api, controller),
	)
	return append(
		all,
		podnet.Network{
			Reaper:   s.Reaper,
			Drivers:  hardware.Devices,
			Settings: ranges,
			Data:     hardware.HostPaths,
			Uplink:   network,
			Ready:    podNetwork,
		}.Service(),
		s.run("containerd", containerd, podNetwork),
		graph.Service{
			Name:     "pause",
			Needs:    graph.Keys(podNetwork, s.prepared),
			Provides: graph.Keys(pause),
			Run: func(ctx context.Context) error {
				err := s.importPause(ctx)
				if err == nil {
					pause.Provide(ctx, struct{}{})
				}
				return err
			},
		},
		s.run("kubelet", s.kubelet, api, pause),
		s.run("kube-proxy", s.kubeProxy, api, podNetwork),
	)
}

// prepare does what kubeadm's phases for certificates and kubeconfigs do.
func (s system) prepare(ctx context.Context) error {
	id := s.self.Get(ctx)
	if isWorker(id) {
		if err := join(ctx, id); err != nil {
			return err
		}
	}
	controllerSecrets, err := identity.ControllerSecretsFormat.Load(layout.ControllerSecrets)
	if err != nil {
		return err
	}
	set, err := pkiFormat.Load(layout.PKICache)
	if errors.Is(err, fs.ErrNotExist) {
		if set, err = controllerSecrets.CAs.With(controllerSecrets.Keys(), pki.Names()...); err == nil {
			err = pkiFormat.Save(layout.PKICache, set)
		}
	}
	if err != nil {
		return err
	}
	cas, err := set.Open(controllerSecrets.Keys())
	if err != nil {
		return err
	}
	peer, err1 := cas[pki.Etcd].Issue(pki.Request{Name: id.Name, Hosts: []string{"127.0.0.1"}, Client: true})
	// With this, the baseline is spared making roles for CoreDNS and the benchmark.
	admin, err2 := cas[pki.Kubernetes].Issue(
		pki.Request{Name: "admin", Groups: []string{masters}, Client: true, Lifetime: 24 * time.Hour},
	)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if err := dir.Issue(
		cas,
		id,
		nodeconfig.Names{CertificateLifetime: 24 * time.Hour},
		s.address.Get(ctx),
	); err != nil {
		return err
	}
	encoded, err := admin.PEM()
	if err != nil {
		return err
	}
	if err := kubecerts.WriteCertificate(dir.Certificate(member), cas[pki.Etcd], peer); err != nil {
		return err
	}
	if err := dir.WriteKubeconfig(kubecerts.DNS, cas[pki.Kubernetes], admin); err != nil {
		return err
	}
	s.Console.Say(
		"credential " + base64.StdEncoding.EncodeToString(
			encoded,
		) + " " + base64.StdEncoding.EncodeToString(
			cas[pki.Kubernetes].Bundle(),
		),
	)
	s.prepared.Provide(ctx, struct{}{})
	return nil
}
