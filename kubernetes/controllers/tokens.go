package controllers

import (
	"context"
	"errors"
	"os"

	"k8s.io/client-go/util/keyutil"
	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-controller-manager/app"
	"k8s.io/kubernetes/cmd/kube-controller-manager/names"
	tokens "k8s.io/kubernetes/pkg/controller/serviceaccount"
	"k8s.io/kubernetes/pkg/serviceaccount"
)

// newTokenController makes the controller that fills in service accounts' token
// Secrets. Upstream's constructor for it is reachable only through its Run.
func newTokenController(
	ctx context.Context,
	shared app.ControllerContext,
	root clientbuilder.ControllerClientBuilder,
) (app.Controller, error) {
	settings := shared.ComponentConfig.SAController
	key, err1 := keyutil.PrivateKeyFromFile(settings.ServiceAccountKeyFile)
	authorities, err2 := os.ReadFile(settings.RootCAFile)
	client, err3 := root.Client("tokens-controller")
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	generator, err := serviceaccount.JWTTokenGenerator(serviceaccount.LegacyIssuer, key)
	if err != nil {
		return nil, err
	}
	core := shared.InformerFactory.Core().V1()
	controller, err := tokens.NewTokensController(klog.FromContext(ctx), core.ServiceAccounts(), core.Secrets(), client,
		tokens.TokensControllerOptions{TokenGenerator: generator, RootCA: authorities})
	if err != nil {
		return nil, err
	}
	return loop{
		names.ServiceAccountTokenController,
		func(ctx context.Context) { controller.Run(ctx, int(settings.ConcurrentSATokenSyncs)) },
	}, nil
}
