package kubelet

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestWhichPortsOfPodsAreOpened(t *testing.T) {
	var pods []*corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(`
- spec:
    hostNetwork: true
    initContainers:
      - {restartPolicy: Always, ports: [{protocol: SCTP, containerPort: 9}]}
      - {ports: [{protocol: TCP, containerPort: 1}]}
    containers:
      - {ports: [{protocol: TCP, containerPort: 7946}, {protocol: UDP, containerPort: 7946}]}
      - {ports: [{protocol: TCP, containerPort: 7472}]}
- metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}
  spec:
    hostNetwork: true
    containers: [{ports: [{protocol: TCP, containerPort: 7946}, {protocol: TCP, containerPort: 65535}]}]
- spec: {containers: [{ports: [{protocol: TCP, containerPort: 2, hostPort: 2}]}]}
- spec: {hostNetwork: true, containers: [{ports: [{protocol: TCP, containerPort: 3}]}]}
  status: {phase: Succeeded}
`), &pods); err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprintf("%+v", podPorts(pods)); got != "{TCP:[7472 7946 65535] UDP:[7946] SCTP:[9]}" {
		t.Errorf("the ports are %s", got)
	}
}
