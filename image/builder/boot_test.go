package builder

import (
	"testing"

	"github.com/keelson-os/keelson/api/kernelargs"
)

func TestTheBuildsOwnKernelArgumentsCanBeSignedAndLeaveRoomForMore(t *testing.T) {
	const kernelsLimit, roomForTheRoot = 2047, 100
	if err := kernelargs.CheckAll(kernelargs.Split(commandLine)); err != nil {
		t.Error(err)
	}
	if len(commandLine)+roomForTheRoot+kernelargs.MaxBytes > kernelsLimit {
		t.Error("the kernel would cut off arguments that the configuration may have")
	}
}
