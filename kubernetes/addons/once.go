package addons

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const (
	jobKind = "Job.batch"
	podKind = "Pod"
)

const errBlind = notYet("whether it has run is not known without the ConfigMap " + inventoryName)

// ends reports whether an object is meant to finish. Such a one is created once for each change of it, and is not
// brought back when Kubernetes has cleared it away.
func ends(o *unstructured.Unstructured) bool {
	switch kindOfObject(o) {
	case jobKind:
		return true
	case podKind:
		return cmp.Or(part(*o).text("spec", "restartPolicy"), "Always") != "Always"
	}
	return goesByItself(o)
}

// goesByItself reports whether Kubernetes deletes an object when it has finished, which no round may get to see.
func goesByItself(o *unstructured.Unstructured) bool {
	switch kindOfObject(o) {
	case "CertificateSigningRequest.certificates.k8s.io", "Event", "Event.events.k8s.io":
		return true
	}
	_, hasTTL := ttlOf(o)
	return hasTTL
}

// ttlOf reads a Job's TTL. Custom resources that run to an end, such as a JobSet, have the same field.
func ttlOf(o *unstructured.Unstructured) (seconds int64, found bool) {
	seconds, found, _ = unstructured.NestedInt64(o.Object, "spec", "ttlSecondsAfterFinished") // not found, on an error
	return seconds, found
}

// runsPods is true for the kinds whose end [result] can see.
func runsPods(o *unstructured.Unstructured) bool {
	return kindOfObject(o) == jobKind || kindOfObject(o) == podKind
}

// hasHadItsRun is false for a Job without a TTL that is running or has failed. Deleting that one runs it again.
func hasHadItsRun(live *unstructured.Unstructured) bool {
	finished, failure := result(live)
	return goesByItself(live) || finished && failure == ""
}

// result says how a Job or a Pod has ended. Any other object has finished once it exists, as in Helm.
func result(live *unstructured.Unstructured) (finished bool, failure string) {
	switch kindOfObject(live) {
	case jobKind:
		if reason, failed := condition(live, "Failed"); failed {
			return true, cmp.Or(reason, "Failed")
		}
		return hasCondition(live, "Complete"), ""
	case podKind:
		phase := part(*live).text("status", "phase")
		if phase == "Failed" {
			return true, cmp.Or(part(*live).text("status", "reason"), "Failed")
		}
		return phase == "Succeeded", ""
	}
	return true, ""
}

// noteIfStarted reports whether an object that is meant to finish is there, and was made from this very document. It is
// then not applied again. If admission has changed it, that would be refused, and it would be replaced over and over.
func (p *pass) noteIfStarted(ctx context.Context, at place, o *object) (bool, error) {
	r := p.inventory.records[at.name]
	if r.From != o.digest {
		return false, nil
	}
	live, err := p.client.get(ctx, at)
	if err != nil || live == nil || live.GetUID() != r.UID {
		return false, err
	}
	p.note(at, o, live, false)
	return true, nil
}

// replace deletes and creates an object that the apiserver will not change, such as a Job with another template.
// refused is the error of the apply. Nothing is deleted for an object that is not valid either.
func (p *pass) replace(ctx context.Context, at place, content *unstructured.Unstructured, refused error) (
	live *unstructured.Unstructured, created bool, err error,
) {
	c := p.client
	old, err := c.get(ctx, at)
	if err != nil || old == nil {
		return nil, false, cmp.Or(err, refused)
	}
	content.SetNamespace(at.name.Namespace)
	// The apiserver validates and admits an object before it finds that the name is taken.
	_, err = c.at(at).Create(ctx, content, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return nil, false, err
	}
	reason, err := p.reasonToSpare(ctx, p.inventory.records[at.name], old)
	if err != nil {
		return nil, false, err
	}
	if reason != "" {
		const format = "it cannot be changed, and is not replaced because %s; to replace it: %s"
		return nil, false, refusal(fmt.Sprintf(format, reason, deleteCommand(at.name)))
	}
	if old.GetDeletionTimestamp() == nil {
		p.log.Info(fmt.Sprintf("replacing %s of %s, which cannot be changed", at.name, p.addon.Name))
	}
	if err := p.deleteAndCheck(ctx, at, old); err != nil {
		return nil, false, err
	}
	return c.apply(ctx, at, content, p.addon.Force)
}

// reasonToSpare holds an object to the rules for one that is dropped. It returns "" if it may be deleted.
func (p *pass) reasonToSpare(ctx context.Context, r record, live *unstructured.Unstructured) (string, error) {
	if reason := reasonToStay(r, live); reason != "" {
		return reason, nil
	}
	owners, err := p.client.ownersToSpare(ctx, nil)
	if owned, ok := owners[live.GetUID()]; ok {
		return fmt.Sprintf("%s would go with it", owned), nil
	}
	return "", err
}

// deleteAndCheck returns a [notYet] while the object is still there, as a Pod is until it has stopped.
func (p *pass) deleteAndCheck(ctx context.Context, at place, old *unstructured.Unstructured) error {
	if old.GetDeletionTimestamp() == nil {
		if err := p.client.delete(ctx, at, old.GetUID()); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	live, err := p.client.get(ctx, at)
	if err == nil && live != nil {
		return notYet("the one before it is being deleted")
	}
	return err
}
