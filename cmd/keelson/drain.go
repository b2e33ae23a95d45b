package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kubectl/pkg/drain"

	"github.com/keelson-os/keelson/base/layout"
)

const drainTimeout = 10 * time.Minute

// A purpose is why a node is drained.
type purpose int

const (
	// forRestart leaves the pods that nothing would make again. The cluster lifts the cordon at the node's next boot.
	forRestart purpose = iota
	// forRole leaves the pods that tolerate a controller, and lifts the cordon itself.
	forRole
	forGood
)

func (p purpose) spares(pod corev1.Pod) bool {
	for _, t := range pod.Spec.Tolerations {
		if p == forRole &&
			(t.Key == "node-role.kubernetes.io/control-plane" || t.Key == "" && t.Operator == corev1.TolerationOpExists) {
			return true
		}
	}
	return p == forRestart && metav1.GetControllerOf(&pod) == nil
}

// drain evicts a node's pods as far as their disruption budgets allow. If it fails, the node takes pods again.
// A node that was cordoned before stays so in any case.
func (c *cli) drain(ctx context.Context, name string, why purpose, bootID string) error {
	client, err := c.forCluster().kubernetes(ctx)
	if err != nil {
		return fmt.Errorf("cannot drain it: %w", err)
	}
	node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot drain it: %w", err)
	}
	cordon := func(ctx context.Context, on bool, until string) error {
		if node.Spec.Unschedulable {
			return nil
		}
		patch := fmt.Appendf(
			nil,
			`{"spec":{"unschedulable":%t},"metadata":{"annotations":{%q:%s}}}`,
			on,
			layout.CordonedForBoot,
			until,
		)
		_, err := client.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	}
	until := "null"
	if why == forRestart {
		until = fmt.Sprintf("%q", bootID)
	}
	progress(name + ": draining")
	if err = cordon(ctx, true, until); err == nil {
		err = drain.RunNodeDrain(&drain.Helper{
			Ctx:                  ctx,
			Client:               client,
			Force:                true,
			IgnoreAllDaemonSets:  true,
			DeleteEmptyDirData:   true,
			GracePeriodSeconds:   -1,
			Timeout:              drainTimeout,
			EvictErrorRetryDelay: 5 * time.Second,
			Out:                  io.Discard,
			ErrOut:               os.Stderr,
			AdditionalFilters: []drain.PodFilter{
				func(pod corev1.Pod) drain.PodDeleteStatus { return drain.PodDeleteStatus{Delete: !why.spares(pod)} },
			},
		}, name)
	}
	if err != nil {
		err = fmt.Errorf("cannot drain it: %w", err)
	} else if why != forRole {
		return nil
	}
	undoing, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	stillCordoned := cordon(undoing, false, "null")
	return errors.Join(err, stillCordoned)
}

func (c *cli) kubernetes(ctx context.Context) (kubernetes.Interface, error) {
	kubeconfig, err := c.writeKubeconfig(ctx, time.Hour, false)
	if err != nil {
		return nil, err
	}
	settings, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return nil, err
	}
	settings.Timeout = callTimeout
	return kubernetes.NewForConfig(settings)
}
