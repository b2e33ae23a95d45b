package controllers

import (
	"context"
	"os"

	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"
	"k8s.io/kubernetes/cmd/kube-controller-manager/names"
	tokens "k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/serviceaccount"

	"github.com/keelson-os/keelson/kubernetes/tokenkeys"
)

// newTokenController makes the controller that fills in service accounts' token
// Secrets. Upstream's constructor for it is reachable only through its Run.
func newTokenController(
	ctx context.Context,
	shared app.ControllerContext,
	root clientbuilder.ControllerClientBuilder,
	keys *tokenkeys.Keys,
) (app.Controller, error) {
	settings := shared.ComponentConfig.SAController
	cas, err := os.ReadFile(settings.RootCAFile)
	if err != nil {
		return nil, err
	}
	client, err := root.Client("tokens-controller")
	if err != nil {
		return nil, err
	}
	generator, err := keys.Generator(serviceaccount.LegacyIssuer)
	if err != nil {
		return nil, err
	}
	core := shared.InformerFactory.Core().V1()
	controller, err := tokens.NewTokensController(klog.FromContext(ctx), core.ServiceAccounts(), core.Secrets(), client,
		tokens.TokensControllerOptions{TokenGenerator: generator, RootCA: cas})
	if err != nil {
		return nil, err
	}
	return ownController{
		name: names.ServiceAccountTokenController,
		run:  func(ctx context.Context) { controller.Run(ctx, int(settings.ConcurrentSATokenSyncs)) },
	}, nil
}
