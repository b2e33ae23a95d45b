package component

import (
	"context"
	"log/slog"
	"runtime"
	"strings"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// WithLog returns a context through which upstream's code logs to the running service.
func WithLog(ctx context.Context) context.Context {
	return klog.NewContext(ctx, logr.FromSlogHandler(graph.Log(ctx).Handler()))
}

// owner returns the service that a function belongs to, or "" if several share it.
func owner(function string) string {
	function = strings.TrimPrefix(strings.TrimPrefix(function, "k8s.io/"), "kubernetes/pkg/")
	top, _, _ := strings.Cut(strings.ReplaceAll(function, ".", "/"), "/")
	switch top {
	case "apiserver", "apiextensions-apiserver", "kube-aggregator", "controlplane", "kubeapiserver", "registry":
		return kubelink.APIServer
	case "scheduler":
		return kubelink.Scheduler
	case "controller", "controller-manager":
		return kubelink.ControllerManager
	case "kubelet", "volume", "cri-client", "mount-utils":
		return kubelink.Kubelet
	case "proxy":
		return kubelink.Proxy
	default:
		return ""
	}
}

// sortedByCaller is the logger for upstream's code that logs
// without a context. It picks the log by the package that the call came from.
func sortedByCaller(out *logs.Writer) *slog.Logger {
	return slog.New(byCaller(func(service string) slog.Handler { return out.Logger(service).Handler() }))
}

type byCaller func(service string) slog.Handler

func (byCaller) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h byCaller) Handle(ctx context.Context, r slog.Record) error {
	frame, _ := runtime.CallersFrames([]uintptr{r.PC}).Next()
	return h(owner(frame.Function)).Handle(ctx, r)
}

func (h byCaller) WithAttrs(attrs []slog.Attr) slog.Handler {
	return byCaller(func(service string) slog.Handler { return h(service).WithAttrs(attrs) })
}

func (h byCaller) WithGroup(name string) slog.Handler {
	return byCaller(func(service string) slog.Handler { return h(service).WithGroup(name) })
}
