//go:build qemu

package bench

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/clitest"
)

const patience = 15 * time.Minute

func newClient(t testing.TB, address string, credential rest.TLSClientConfig) *kubernetes.Clientset {
	t.Helper()
	credential.ServerName = layout.APIServerAlias
	client, err := kubernetes.NewForConfig(
		&rest.Config{
			Host:            "https://" + address,
			TLSClientConfig: credential,
			QPS:             -1,
			ContentConfig: rest.ContentConfig{
				ContentType: runtime.ContentTypeProtobuf,
			},
			WarningHandler: rest.NoWarnings{},
			Proxy:          func(*http.Request) (*url.URL, error) { return nil, nil },
		},
	)
	check(t, err)
	return client
}

// keelsonCredential asks the node API.
func keelsonCredential(t testing.TB, cli clitest.CLI) (credential rest.TLSClientConfig) {
	t.Helper()
	graphtest.Eventually(t, patience, func() error {
		text, err := cli.Try(t.Context(), "kubeconfig", "--ttl=1d")
		if err == nil {
			config, err := clientcmd.RESTConfigFromKubeConfig([]byte(text))
			check(t, err)
			credential = config.TLSClientConfig
		}
		return err
	})
	return credential
}

// baselineCredential reads the console.
func baselineCredential(t testing.TB, console func() string) rest.TLSClientConfig {
	t.Helper()
	var match []string
	graphtest.Eventually(t, patience, func() error {
		if match = regexp.MustCompile(`credential (\S+) (\S+)\n`).FindStringSubmatch(console()); match == nil {
			return errors.New("the console shows no credential:\n" + console())
		}
		return nil
	})
	certificate, err1 := base64.StdEncoding.DecodeString(match[1])
	cas, err2 := base64.StdEncoding.DecodeString(match[2])
	check(t, err1, err2)
	return rest.TLSClientConfig{CertData: certificate, KeyData: certificate, CAData: cas}
}

// startPods creates pods as soon as the cluster takes them, and waits until all run.
func startPods(t testing.TB, client kubernetes.Interface, name string, count int, spec corev1.PodSpec) {
	t.Helper()
	if running := startPodsWithin(t, patience, client, name, count, spec); running < count {
		t.Fatalf("after %s, %d of %d pods run", patience, running, count)
	}
}

// startPodsWithin waits no longer than limit, and returns how many run.
func startPodsWithin(
	t testing.TB,
	limit time.Duration,
	client kubernetes.Interface,
	name string,
	count int,
	spec corev1.PodSpec,
) int {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	pods := client.CoreV1().Pods(metav1.NamespaceDefault)
	for i := range count {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(name, "-", i), Labels: map[string]string{"group": name}},
			Spec:       spec,
		}
		graphtest.Eventually(t, patience, func() error {
			if _, err := pods.Create(ctx, pod, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
				return err
			}
			return nil
		})
	}
	running := map[string]bool{}
	graphtest.Eventually(t, patience, func() error {
		if ctx.Err() != nil {
			return nil // the caller sees how far it got
		}
		events, err := pods.Watch(ctx, metav1.ListOptions{LabelSelector: "group=" + name})
		if err != nil {
			return err
		}
		defer events.Stop()
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && pod.Status.Phase == corev1.PodRunning {
				if running[pod.Name] = true; len(running) == count {
					return nil
				}
			}
		}
		return fmt.Errorf("%d of %d pods run", len(running), count)
	})
	return len(running)
}

func pausePod() corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "pause", Image: layout.PauseImage}}}
}

// awaitControllers returns nil once the controller-manager has acted on a new namespace.
func awaitControllers(t testing.TB, client kubernetes.Interface, namespace string) error {
	_, err := client.CoreV1().
		Namespaces().
		Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, metav1.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) {
		_, err = client.CoreV1().ServiceAccounts(namespace).Get(t.Context(), "default", metav1.GetOptions{})
	}
	return err
}
