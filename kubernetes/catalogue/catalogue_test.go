package catalogue

import "testing"

func TestAnOperatorMaySetOnlyTheFlagsThatKeelsonDoesNotOwn(t *testing.T) {
	upstream, err := Read()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ component, flag, want string }{
		{"apiserver", "max-requests-inflight", "int"},
		{"apiserver", "etcd-servers", ""},
		{"apiserver", "kubelet-client-key", ""}, // by a pattern
		{"scheduler", "secure-port", ""},        // by its set
		{"scheduler", "config", "string"},
		{"controllerManager", "write-config-to", "unknown"},
		{"controllerManager", "service-account-private-key-file", ""},
		{"controllerManager", "node-monitor-period", "duration"},
		{"kubelet", "root-dir", ""},
	} {
		got, known := upstream.Flags[c.component][c.flag]
		if !known {
			got = "unknown"
		}
		if got != c.want {
			t.Errorf("%s --%s has the type %q, want %q", c.component, c.flag, got, c.want)
		}
	}
}
