package apiserver

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/kubernetes/direct"
	"github.com/keelson-os/keelson/kubernetes/tokenkeys"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func TestMain(m *testing.M) {
	klog.SetSlogLogger(logs.NewWriter(io.Discard).Logger("test"))
	os.Exit(m.Run())
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A controller has what an apiserver needs: credentials, and an etcd on loopback.
type controller struct {
	cas    pki.PKI
	config kubelink.Config
}

func newController(t *testing.T) controller {
	s := seed.Seed{Name: "one"}
	s.Cluster.SetDefaults()
	id, secrets, err := identity.Bootstrap(s)
	etcdtest.Check(t, err)
	c := controller{cas: must(must(secrets.CAs.With(secrets.Keys(), pki.Names()...)).Open(secrets.Keys()))}
	c.config = kubelink.Config{
		ClusterDomain: "cluster.local",
		NodeAddresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")},
		ServiceRanges: id.ServiceRanges(),
		Credentials:   kubecerts.Dir(t.TempDir()),
		Slowdown:      5,
	}
	etcdtest.Check(t, c.config.Credentials.Issue(c.cas, id, nodeconfig.Names{CertificateLifetime: time.Hour}))
	member := etcdtest.Alone(t)
	member.Dial()
	address, ca, credential := member.Access()
	c.config.ControlPlane = &nodeconfig.ControlPlane{Etcd: &config.Etcd{
		Endpoints:   []string{"https://" + address},
		Authorities: string(ca),
		Certificate: string(credential),
		Key:         config.Secret(credential),
	}}
	return c
}

// A running apiserver is the real one, on a loopback port.
type running struct {
	controller
	*built
	address string
	tokens  *tokenkeys.Keys
	// stop must be called before the test ends, since upstream waits for etcd at its end.
	stop  func()
	admin kubernetes.Interface
}

// start runs an apiserver. It has no key provider, whose socket is at a fixed path.
func (c controller) start(t *testing.T, extra map[string]string) running {
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	r := running{controller: c, address: listener.Addr().String()}
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	listener.Close()
	c.config.ControlPlane.Args.APIServer = extra
	dir := t.TempDir()
	fromFields := must(configured(c.config, "", func(name string, content []byte) (string, error) {
		return filepath.Join(dir, name), os.WriteFile(filepath.Join(dir, name), content, 0o600)
	}))
	local := []string{"--bind-address=127.0.0.1", "--secure-port=" + port, "--encryption-provider-config="}
	s := service{config: c.config, local: direct.NewServer(), log: logs.NewWriter(io.Discard)}
	s.tokens = must(tokenkeys.Load(c.config.Credentials))
	r.tokens = s.tokens
	made, stopped := make(chan error, 1), make(chan struct{})
	graphtest.Run(t, graph.Service{Name: "apiserver", Run: func(ctx context.Context) error {
		defer close(stopped)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		r.stop = func() { cancel(); <-stopped }
		server, err := s.build(ctx, slices.Concat(arguments(c.config), fromFields, local))
		r.built = server
		if made <- err; err == nil {
			prepared := must(server.PrepareRun())
			s.local.Open(server.GenericAPIServer.Handler)
			etcdtest.Check(t, prepared.Run(ctx))
		}
		return nil
	}})
	etcdtest.Check(t, <-made)
	r.admin = r.client("admin", kubecerts.AdminGroup)
	eventually(t, func() error { return r.get(t, "/readyz").Error() })
	return r
}

func (r running) settings(user string, groups ...string) *rest.Config {
	ca := r.cas[pki.Kubernetes]
	credential := must(must(ca.Issue(pki.Request{Name: user, Groups: groups, Client: true})).PEM())
	return &rest.Config{
		Host:            "https://" + r.address,
		QPS:             -1,
		TLSClientConfig: rest.TLSClientConfig{CAData: ca.Bundle(), CertData: credential, KeyData: credential},
	}
}

func (r running) client(user string, groups ...string) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(r.settings(user, groups...))
}

func (r running) get(t *testing.T, path string) rest.Result {
	return r.admin.Discovery().RESTClient().Get().RequestURI(path).Do(t.Context())
}

func eventually(t *testing.T, holds func() error) {
	t.Helper()
	graphtest.Eventually(t, 2*time.Minute, holds)
}
