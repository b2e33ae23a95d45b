package containerd

import (
	"reflect"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestAContainerInNamespacesHasNoCgroupAndABoundOnItsTasks(t *testing.T) {
	files := specs.POSIXRlimit{Type: "RLIMIT_NOFILE", Soft: 1024, Hard: 1024}
	spec := specs.Spec{
		Process: &specs.Process{Rlimits: []specs.POSIXRlimit{{Type: "RLIMIT_NPROC", Soft: 1e6, Hard: 1e6}, files}},
		Mounts:  []specs.Mount{{Type: "proc"}, {Type: "cgroup"}, {Type: "bind"}},
		Linux:   &specs.Linux{CgroupsPath: "/kubepods/a", Resources: &specs.LinuxResources{}, MountLabel: "kept"},
	}
	want := specs.Spec{
		Process: &specs.Process{Rlimits: []specs.POSIXRlimit{files, {Type: "RLIMIT_NPROC", Soft: 7, Hard: 7}}},
		Mounts:  []specs.Mount{{Type: "proc"}, {Type: "bind"}},
		Linux:   &specs.Linux{MountLabel: "kept"},
	}
	if withoutCgroups(&spec, 7); !reflect.DeepEqual(spec, want) {
		t.Errorf("the spec has %+v, %+v and %+v", spec.Process, spec.Mounts, spec.Linux)
	}
}
