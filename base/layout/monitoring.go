package layout

// The ports at which upstream's components tell of themselves. Charts and load balancers expect these numbers.
const (
	EtcdMetricsPort       = 2381
	DNSMetricsPort        = 9153
	ProxyMetricsPort      = 10249
	ProxyHealthPort       = 10256
	ControllerManagerPort = 10257
	SchedulerPort         = 10259
)

// MonitoringPorts returns the ports of components that are only for members and pods.
func MonitoringPorts() []int {
	return []int{EtcdMetricsPort, DNSMetricsPort, ProxyMetricsPort, ControllerManagerPort, SchedulerPort}
}

// DNSServicePort is where cluster DNS answers, at the node's address, what is sent to the Service kube-dns.
const DNSServicePort = 7453
