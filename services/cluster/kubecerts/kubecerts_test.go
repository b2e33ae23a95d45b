package kubecerts_test

import (
	"crypto/x509"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/kubecerts"
	"github.com/keelson-os/keelson/services/node/identity"
	"github.com/keelson-os/keelson/services/node/nodeconfig"
)

func TestAWrongKubeconfigIsRefused(t *testing.T) {
	ours, err1 := pki.NewCA("kubernetes")
	theirs, err2 := pki.NewCA("kubernetes")
	request := pki.Request{Name: "system:kube-scheduler", Client: true}
	good, err3 := ours.Issue(request)
	foreign, err4 := theirs.Issue(request)
	request.Lifetime = -time.Minute
	expired, err5 := ours.Issue(request)
	if err := errors.Join(err1, err2, err3, err4, err5); err != nil {
		t.Fatal(err)
	}
	for want, leaf := range map[string]pki.Certificate{
		"the key does not belong": {Certificate: good.Certificate, Key: foreign.Key},
		"unknown authority":       foreign,
		"expired":                 expired,
	} {
		dir := t.TempDir()
		if err := kubecerts.Dir(dir).
			WriteKubeconfig(kubecerts.Scheduler, ours, leaf); err == nil ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		if files, _ := os.ReadDir(dir); len(files) > 0 {
			t.Errorf("%s: it wrote %v", want, files)
		}
	}
}

func TestSynthesisedCredentials(t *testing.T) {
	s := seed.Seed{Name: "rack-1"}
	names := nodeconfig.Names{
		VirtualIP:           "192.0.2.200",
		ExtraSANs:           []string{"api.example"},
		CertificateLifetime: 24 * time.Hour,
	}
	s.Cluster.SetDefaults()
	id, secrets, err := identity.Bootstrap(s)
	if err != nil {
		t.Fatal(err)
	}
	set, err := secrets.CAs.With(secrets.Keys(), pki.Names()...)
	if err != nil {
		t.Fatal(err)
	}
	authorities, err := set.Open(secrets.Keys())
	if err != nil {
		t.Fatal(err)
	}
	dir := kubecerts.Dir(t.TempDir())
	if err := dir.Synthesise(authorities, id, names, netip.MustParseAddr("192.0.2.7")); err != nil {
		t.Fatal(err)
	}
	read := func(path string) *x509.Certificate {
		data, err1 := os.ReadFile(path)
		leaf, err2 := pki.ParseCertificate(data)
		if err := errors.Join(err1, err2); err != nil {
			t.Fatal(err)
		}
		return leaf.Certificate
	}

	serving := read(dir.Certificate(kubecerts.APIServerServing))
	for host := range strings.FieldsSeq("keelson-kube-apiserver kubernetes.default kubernetes.default.svc kubernetes.default.svc.cluster.local 10.96.0.1 192.0.2.7 rack-1 192.0.2.200 api.example") {
		if _, err := serving.Verify(
			x509.VerifyOptions{DNSName: host, Roots: authorities[pki.Kubernetes].Pool()},
		); err != nil {
			t.Error(err)
		}
	}
	users := map[string]bool{}
	for _, holder := range kubecerts.Clients() {
		config, err := clientcmd.BuildConfigFromFlags("", dir.Kubeconfig(holder))
		if err != nil {
			t.Fatal(err)
		}
		user := read(config.CertFile).Subject
		if config.Host != "https://keelson-kube-apiserver:6443" || users[user.CommonName] ||
			slices.Contains(user.Organization, "system:masters") {
			t.Errorf("%s reaches %s as %s", holder, config.Host, user)
		}
		users[user.CommonName] = true
	}
}
