package apiserver

import (
	"fmt"

	"k8s.io/kubernetes/cmd/kube-apiserver/app/options"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/kubernetes/tokenkeys"
)

// useTokenKeys puts the cluster's keys in the place of upstream's files, which it would read only once. The keys in an
// operator's --service-account-key-file are accepted beside them.
func useTokenKeys(o options.CompletedOptions, keys *tokenkeys.Keys) error {
	accounts := o.Authentication.ServiceAccounts
	public, err := keys.Public(accounts.KeyFiles)
	if err != nil {
		return reason.KubernetesSettingsInvalid.Wrap(fmt.Errorf("service-account-key-file: %w", err))
	}
	accounts.KeyFiles, accounts.ExternalPublicKeysGetter = nil, public
	o.ServiceAccountIssuer, err = keys.Generator(accounts.Issuers[0])
	return err
}
