package builder

import (
	"strings"
	"testing"
)

func TestTheLockFilePinsOneKernelAndEveryRequiredPackage(t *testing.T) {
	lock, err := readLock()
	if err != nil {
		t.Fatal(err)
	}
	request := new(Builder).debianRequest()
	for _, name := range append(request.Required, request.Firmware...) {
		if _, ok := lock[name]; !ok {
			t.Errorf(`%s is not pinned; run "make lock"`, name)
		}
	}
	kernels := 0
	for name := range lock {
		if strings.HasPrefix(name, "linux-image-"+kernelSeries+".") {
			kernels++
		}
	}
	if kernels != 1 {
		t.Errorf(`%d kernels of the series %s are pinned; run "make lock"`, kernels, kernelSeries)
	}
}
