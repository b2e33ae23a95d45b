package kubelink

// PodPorts are the ports that a node's pods on the node's own network declare. Each list is in order.
type PodPorts struct{ TCP, UDP, SCTP []uint16 }
