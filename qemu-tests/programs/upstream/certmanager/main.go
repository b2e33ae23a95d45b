// Command certmanager is each of cert-manager's four programs, by the name that it is called with.
//
// cert-manager's module has all that they do, but not their main packages, which are never published as modules. So
// this one reads the flags that the chart passes, and starts cert-manager's own controllers and servers. Of the
// issuers it links only the two that need nothing outside the cluster: the self-signed one and the CA.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/cert-manager/cert-manager/internal/webhook"
	"github.com/cert-manager/cert-manager/pkg/util/cmapichecker"
	"github.com/cert-manager/cert-manager/pkg/webhook/options"
)

func main() {
	ctrl.SetLogger(klog.Background())
	if err := run(ctrl.SetupSignalHandler(), filepath.Base(os.Args[0])); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, name string) error {
	switch name {
	case "controller":
		return runController(ctx)
	case "cainjector":
		return runInjector(ctx)
	case "webhook":
		return runWebhook(ctx)
	case "startupapicheck":
		return awaitAPI(ctx)
	}
	return fmt.Errorf("cert-manager has no program named %s", name)
}

func runWebhook(ctx context.Context) error {
	config, err := options.NewWebhookConfiguration()
	if err != nil {
		return err
	}
	options.AddConfigFlags(pflag.CommandLine, config)
	pflag.Parse()
	server, err := webhook.NewCertManagerWebhookServer(ctrl.Log, *config)
	if err != nil {
		return err
	}
	return server.Run(ctx)
}

// awaitAPI is the chart's hook, which succeeds once the apiserver can call the webhook.
func awaitAPI(ctx context.Context) error {
	patience := pflag.Duration("wait", 0, "how long to keep trying")
	pflag.BoolP("v", "v", false, "has no effect")
	pflag.Parse()
	namespace, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	if err != nil {
		return err
	}
	checker, err := cmapichecker.New(ctrl.GetConfigOrDie(), string(namespace))
	if err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, time.Second, *patience, true, func(ctx context.Context) (bool, error) {
		err := checker.Check(ctx)
		log.Printf("check the API: %v", err)
		return err == nil, nil
	})
}
