package kubelet

import (
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/kubelet/config/v1beta1"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/apis/config/scheme"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/kubernetes/component"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
)

// overlay puts the operator's settings over ours.
func overlay(server *options.KubeletServer, node kubelink.Config) error {
	if leavesAddresses(node) {
		server.CloudProvider = "external"
	}
	for _, t := range node.Taints {
		taint := corev1.Taint{Key: t.Key, Value: t.Value, Effect: corev1.TaintEffect(t.Effect)}
		server.RegisterWithTaints = append(server.RegisterWithTaints, taint)
	}
	var sets cliflag.NamedFlagSets
	server.KubeletFlags.AddFlags(sets.FlagSet("kubelet"))
	if err := component.Parse(sets, nil, node.KubeletArgs); err != nil {
		return err
	}
	if len(node.Kubelet) == 0 {
		return nil
	}
	return mergeFields(&server.KubeletConfiguration, node.Kubelet)
}

// mergeFields sets the operator's fields. They are written in the versioned form of the configuration, so the
// internal form is converted to that and back.
func mergeFields(c *kubeletconfig.KubeletConfiguration, fields config.Object) error {
	kinds, _, err := scheme.NewSchemeAndCodecs()
	if err != nil {
		return err
	}
	var external v1beta1.KubeletConfiguration
	if err := kinds.Convert(c, &external, nil); err != nil {
		return err
	}
	// The copy keeps maps that upstream shares from being written to.
	merged := external.DeepCopy()
	text, err := json.Marshal(fields)
	if err != nil {
		return fmt.Errorf("the kubelet's configuration: %w", err)
	}
	if err := json.Unmarshal(text, merged); err != nil {
		return fmt.Errorf("the kubelet's configuration: %w", err)
	}
	return kinds.Convert(merged, c, nil)
}
