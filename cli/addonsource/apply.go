package addonsource

import (
	"cmp"
	"context"

	"k8s.io/client-go/rest"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/cli/configchange"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/kubeconfig"
)

// Apply rolls out the configuration at o.Path, with its add-ons resolved for the cluster.
func Apply(ctx context.Context, cluster conn.Cluster, o Options, change configchange.Options) error {
	text, err := infile.ConfigText(o.Path)
	if err != nil {
		return err
	}
	file, err := config.Parse(o.Path, text)
	if err != nil {
		return err
	}
	o.UI = cluster.UI
	if hasCharts(file) {
		var revision int64
		if o.InForce, revision, err = configchange.Manifests(ctx, cluster); err != nil {
			return err
		}
		// Otherwise this could replace the passwords of somebody who has added the same chart meanwhile.
		change.IfRevision = cmp.Or(change.IfRevision, revision)
		o.Cluster = func(ctx context.Context) (*rest.Config, error) { return kubeconfig.Settings(ctx, cluster) }
	}
	resolved, err := Resolve(ctx, file, o)
	if err != nil {
		return err
	}
	if !hasSources(file) {
		return configchange.Apply(ctx, cluster, o.Path, text, change)
	}
	return configchange.ApplyFile(ctx, cluster, o.Path, resolved, change)
}
