package main

import (
	"testing"

	"golang.org/x/tools/go/analysis/analysistest"
)

func TestStepsInOrderAreRefusedAndCleanUpsAreNot(t *testing.T) {
	analysistest.Run(t, analysistest.TestData(), newAnalyzer(), "example")
}
