package containerd

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/containerd/containerd/v2/cmd/containerd/server"
	serverconfig "github.com/containerd/containerd/v2/cmd/containerd/server/config"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/pelletier/go-toml/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"

	"github.com/keelson-os/keelson/base/gctune"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/base/process/childmetrics"
	"github.com/keelson-os/keelson/network/podnet"
)

// Configuration returns containerd's, which looks for CNI's in the given directory. Without the two sync
// settings, a power cut leaves layers with empty files that containerd takes to be complete.
func Configuration(cni podnet.Ready) string {
	return fmt.Sprintf(configuration, cni)
}

const configuration = `
version = 4
root = "` + layout.ContainerdRoot + `"
state = "` + layout.ContainerdState + `"
oom_score = -999
required_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.server.v1.grpc", "io.containerd.server.v1.ttrpc"]
disabled_plugins = ["io.containerd.server.v1.grpc-tcp"]

[plugins."io.containerd.server.v1.grpc"]
address = "` + layout.ContainerdSocket + `"

[plugins."io.containerd.service.v1.diff-service"]
default = ["walking"]
sync_fs = true

[plugins."io.containerd.cri.v1.images"]
snapshotter = "overlayfs"
use_local_image_pull = true
image_pull_with_sync_fs = true
pinned_images.sandbox = "` + layout.PauseImage + `"
registry.config_path = "` + layout.RegistryHosts + `"

[plugins."io.containerd.cri.v1.runtime"]
cni.bin_dirs = ["` + layout.AllCNIPlugins + `", "` + layout.CNIPlugins + `"]
cni.conf_dir = %q
cni.use_internal_loopback = true
# As often as the kubelet reads them, not every second.
stats_collect_period = "10s"
`

// Main is the main function of the process that runs containerd.
func Main() {
	process.Main(serve, childmetrics.Offer(prometheus.DefaultGatherer, "containerd_", "grpc_server_"))
}

func serve(ctx context.Context, link *process.Link[ready, begin], first begin) error {
	logrus.SetFormatter(&logrus.TextFormatter{DisableTimestamp: true, DisableColors: true})
	go gctune.Follow(ctx, gctune.Heap)
	text := Configuration(first.CNI)
	if first.InNamespaces {
		text += namespacesConfiguration
	}
	wrapTasks(first.InNamespaces)
	containerd, err := start(ctx, text)
	if err != nil {
		return fmt.Errorf("start containerd: %w", err)
	}
	defer containerd.Stop()
	if err := Socket(layout.ContainerdSocket).Store().ensurePause(ctx); err != nil {
		return fmt.Errorf("load the pause image: %w", err)
	}
	if err := link.Send(ready{}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func start(ctx context.Context, configuration string) (*server.Server, error) {
	var config serverconfig.Config
	if err := toml.Unmarshal([]byte(configuration), &config); err != nil {
		return nil, err
	}
	if err := server.CreateTopLevelDirectories(&config); err != nil {
		return nil, err
	}
	if err := mount.SetTempMountLocation(filepath.Join(config.Root, "tmpmounts")); err != nil {
		return nil, err
	}
	if _, err := mount.CleanupTempMounts(0); err != nil {
		return nil, err
	}
	containerd, err := server.New(ctx, &config)
	if err != nil {
		return nil, err
	}
	if err := containerd.Start(ctx); err != nil {
		return nil, err
	}
	containerd.Wait()
	return containerd, nil
}
