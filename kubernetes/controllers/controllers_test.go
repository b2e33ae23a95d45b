package controllers

import (
	"errors"
	"net/http"
	"testing"

	"k8s.io/client-go/rest"
	genericapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/pkg/clientbuilder"
	"k8s.io/kubernetes/cmd/kube-controller-manager/names"

	"github.com/keelson-os/keelson/api/reason"
)

func TestAnOperatorCannotTurnOnTheControllersThatBreakTheKubelet(t *testing.T) {
	const attach, selinux = names.PersistentVolumeAttachDetachController, names.SELinuxWarningController
	o, err := newOptions(nil, map[string]string{"controllers": attach + "," + selinux + ",*"})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]bool{attach: false, selinux: false, names.JobController: true} {
		if got := genericapp.IsControllerEnabled(name, nil, o.Generic.Controllers); got != want {
			t.Errorf("%s is enabled: %t", name, got)
		}
	}
}

func TestAnUnknownControllerIsRefusedBeforeAnyElection(t *testing.T) {
	_, err := newOptions(nil, map[string]string{"controllers": "no-such-controller"})
	if reason.Of(err) != reason.KubernetesSettingsInvalid {
		t.Errorf("the error is: %v", err)
	}
}

// A countingBuilder fails to make an account the first time.
type countingBuilder struct {
	clientbuilder.ControllerClientBuilder
	calls int
}

func (b *countingBuilder) Config(string) (*rest.Config, error) {
	b.calls++
	if b.calls == 1 {
		return nil, errors.New("the apiserver is away")
	}
	return &rest.Config{Transport: b}, nil
}

func (*countingBuilder) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestAServiceAccountIsMadeAtTheFirstRequestThatWorks(t *testing.T) {
	builder := &countingBuilder{}
	all := accounts{anonymous: &rest.Config{Host: "http://apiserver.invalid"}, upstream: builder}
	client := all.ClientOrDie("job-controller").CoreV1().RESTClient()
	if builder.calls != 0 {
		t.Error("it was made before any request")
	}
	for i, works := range []bool{false, true, true} {
		if err := client.Get().Do(t.Context()).Error(); (err == nil) != works {
			t.Errorf("request %d: %v", i, err)
		}
	}
	if builder.calls != 2 {
		t.Errorf("it was asked for %d times", builder.calls)
	}
}
