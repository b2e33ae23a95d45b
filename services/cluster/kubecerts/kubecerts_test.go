package kubecerts_test

import (
	"context"
	"crypto/x509"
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

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestAWrongKubeconfigIsRefused(t *testing.T) {
	ours, theirs := must(pki.NewCA("kubernetes")), must(pki.NewCA("kubernetes"))
	request := pki.Request{Name: "system:kube-scheduler", Client: true}
	good, foreign := must(ours.Issue(request)), must(theirs.Issue(request))
	request.Lifetime = -time.Minute
	for want, certificate := range map[string]pki.Certificate{
		"the key does not belong": {Certificate: good.Certificate, Key: foreign.Key},
		"unknown authority":       foreign,
		"expired":                 must(ours.Issue(request)),
	} {
		dir := t.TempDir()
		err := kubecerts.Dir(dir).WriteKubeconfig(kubecerts.Scheduler, ours, certificate)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
		if files, _ := os.ReadDir(dir); len(files) > 0 {
			t.Errorf("%s: it wrote %v", want, files)
		}
	}
}

// A signer stands in for the call to a controller.
type signer struct{ ca *pki.CA }

func (s signer) Credentials(_ context.Context, keys kubecerts.Keys) (*kubecerts.Grant, error) {
	return kubecerts.Sign(s.ca, "w", "key-id", []netip.Addr{netip.MustParseAddr("192.0.2.8")}, time.Hour, keys)
}

func TestAWorkerGetsItsOwnCertificatesAndNoControllers(t *testing.T) {
	dir := kubecerts.Dir(t.TempDir())
	if _, _, ok := dir.Validity(); ok {
		t.Error("an empty directory has valid certificates")
	}
	if err := dir.Fetch(t.Context(), signer{must(pki.NewCA("kubernetes"))}); err != nil {
		t.Fatal(err)
	}
	kubelet := must(pki.ParseCertificate(must(os.ReadFile(dir.Certificate(kubecerts.Kubelet))))).Certificate
	if kubelet.Subject.CommonName != "system:node:w" || pki.MemberOf(kubelet) != "key-id" {
		t.Errorf("the kubelet is %s", kubelet.Subject)
	}
	if _, ends, ok := dir.Validity(); !ok || time.Until(ends) > time.Hour {
		t.Errorf("the certificates expire at %s", ends)
	}
	if _, err := os.Stat(dir.Kubeconfig(kubecerts.Scheduler)); err == nil {
		t.Error("a worker has the scheduler's kubeconfig")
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
	cas, err := set.Open(secrets.Keys())
	if err != nil {
		t.Fatal(err)
	}
	dir := kubecerts.Dir(t.TempDir())
	if err := dir.Issue(cas, id, names, netip.MustParseAddr("192.0.2.7")); err != nil {
		t.Fatal(err)
	}
	read := func(path string) *x509.Certificate {
		return must(pki.ParseCertificate(must(os.ReadFile(path)))).Certificate
	}

	serving := read(dir.Certificate(kubecerts.APIServerServing))
	const hosts = "keelson-kube-apiserver kubernetes.default kubernetes.default.svc " +
		"kubernetes.default.svc.cluster.local 10.96.0.1 192.0.2.7 rack-1 192.0.2.200 api.example"
	for host := range strings.FieldsSeq(hosts) {
		if _, err := serving.Verify(x509.VerifyOptions{DNSName: host, Roots: cas[pki.Kubernetes].Pool()}); err != nil {
			t.Error(err)
		}
	}
	users := map[string]bool{}
	for _, component := range kubecerts.Clients() {
		config, err := clientcmd.BuildConfigFromFlags("", dir.Kubeconfig(component))
		if err != nil {
			t.Fatal(err)
		}
		if config.CAFile != dir.Bundle(pki.Kubernetes) || config.KeyFile != config.CertFile {
			t.Errorf("%s trusts the CAs in %q, and has its key in %q", component, config.CAFile, config.KeyFile)
		}
		user := read(config.CertFile).Subject
		if config.Host != "https://keelson-kube-apiserver:6443" || users[user.CommonName] ||
			slices.Contains(user.Organization, "system:masters") {
			t.Errorf("%s reaches %s as %s", component, config.Host, user)
		}
		users[user.CommonName] = true
	}
}
