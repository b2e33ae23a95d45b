package main

import (
	"context"

	"github.com/spf13/pflag"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	apiregistration "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	certmanager "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	"github.com/cert-manager/cert-manager/pkg/controller/cainjector"
	"github.com/cert-manager/cert-manager/pkg/util"
)

// newManager parses the flags, and returns a manager that runs its parts while it holds the lease.
// The chart's roles allow only leases of the usual names.
func newManager(name, lease string) (ctrl.Manager, error) {
	namespace := pflag.String("leader-election-namespace", "", "where the lease is")
	pflag.CommandLine.ParseErrorsAllowlist.UnknownFlags = true // those of logging and of ACME
	pflag.Parse()
	kinds := runtime.NewSchemeBuilder(certmanager.AddToScheme, apiextensions.AddToScheme, apiregistration.AddToScheme)
	if err := kinds.AddToScheme(scheme.Scheme); err != nil {
		return nil, err
	}
	return ctrl.NewManager(util.RestConfigWithUserAgent(ctrl.GetConfigOrDie(), name), ctrl.Options{
		LeaderElection:          true,
		LeaderElectionID:        lease,
		LeaderElectionNamespace: *namespace,
		HealthProbeBindAddress:  ":9403",
		LivenessEndpointName:    "/livez",
	})
}

func runInjector(ctx context.Context) error {
	manager, err := newManager("cainjector", "cert-manager-cainjector-leader-election")
	if err != nil {
		return err
	}
	err = cainjector.RegisterAllInjectors(ctx, manager, cainjector.SetupOptions{
		EnableCertificatesDataSource: true,
		EnabledReconcilersFor: map[string]bool{
			cainjector.MutatingWebhookConfigurationName:   true,
			cainjector.ValidatingWebhookConfigurationName: true,
			cainjector.APIServiceName:                     true,
			cainjector.CustomResourceDefinitionName:       true,
		},
	})
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}
