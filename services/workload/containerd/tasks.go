package containerd

import (
	"context"
	"encoding/json"

	tasks "github.com/containerd/containerd/v2/core/runtime"
	shims "github.com/containerd/containerd/v2/core/runtime/v2"
	"github.com/containerd/containerd/v2/pkg/protobuf/types"
	"github.com/containerd/containerd/v2/plugins"
	"github.com/containerd/plugin"
	"github.com/containerd/plugin/registry"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// wrapTasks changes what runc is given, in ways that containerd has no setting for. It registers containerd's
// runtime plugin again, inside one of ours. A container's record stays as it was asked for.
func wrapTasks(inNamespaces bool) {
	all := registry.Graph(func(*plugin.Registration) bool { return false })
	registry.Reset()
	for _, p := range all {
		if inNamespaces && p.Type == plugins.TaskMonitorPlugin { // it reads cgroups
			continue
		}
		if p.Type == plugins.RuntimePluginV2 {
			wrapRuntime(&p, inNamespaces)
		}
		registry.Register(&p)
	}
}

func wrapRuntime(p *plugin.Registration, inNamespaces bool) {
	upstream := p.InitFn
	p.InitFn = func(ic *plugin.InitContext) (any, error) { // containerd sets this signature
		manager, err := upstream(ic)
		if err != nil {
			return nil, err
		}
		confined := confinedTasks{manager.(*shims.TaskManager)}
		if inNamespaces {
			return unlimitedTasks{confined}, nil
		}
		return confined, nil
	}
}

// confinedTasks cannot take their files out of a quota.
type confinedTasks struct{ *shims.TaskManager }

func (c confinedTasks) Create(ctx context.Context, id string, options tasks.CreateOpts) (tasks.Task, error) {
	if err := editSpec(&options, keepInQuota); err != nil {
		return nil, err
	}
	return c.TaskManager.Create(ctx, id, options)
}

func editSpec(options *tasks.CreateOpts, edit func(*specs.Spec)) error {
	var spec specs.Spec
	if err := json.Unmarshal(options.Spec.GetValue(), &spec); err != nil {
		return err
	}
	edit(&spec)
	encoded, err := json.Marshal(spec)
	options.Spec = &types.Any{TypeUrl: options.Spec.GetTypeUrl(), Value: encoded}
	return err
}
