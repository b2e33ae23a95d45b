package volumerestore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/keelson-os/keelson/base/retry"
)

// A bare pod has no controller, so it is restarted by deleting it and making it again. In between it is kept in a
// Secret of kube-system, where the next run finds it, and where only those may write who could make any pod anyway.
const (
	// restartingLabel marks such a Secret, and holds the pod's namespace.
	restartingLabel = "keelson.io/restarting-pod"
	restartingKey   = "pod"
	// stopPatience is how much longer than its grace period a pod may take to go.
	stopPatience = 5 * time.Minute
)

// uses reports whether a pod mounts the job's claim.
func (j *job) uses(pod *corev1.Pod) bool {
	return pod.Namespace == j.claim.Namespace && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		if v.Ephemeral != nil {
			return pod.Name+"-"+v.Name == j.claim.Name
		}
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == j.claim.Name
	})
}

// outdates reports whether a pod holds, or waits for, another directory than the job's.
func (j *job) outdates(pod *corev1.Pod) bool {
	if !j.uses(pod) || pod.Spec.NodeName == "" || hasEnded(pod) || !j.hasData() {
		return false
	}
	return j.replaces || (j.moves() && j.to.Node == j.home.Node) || pod.Spec.NodeName != j.to.Node
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// keptWaiting reports whether a pod has waited on the right node for the job's directory. The kubelet tries that
// mount again only after up to two minutes, unless the pod is gone and another asks for the volume.
func (j *job) keptWaiting(pod *corev1.Pod) bool {
	runs := func(c corev1.ContainerStatus) bool { return c.State.Running != nil }
	all := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return j.result == Restored && j.isNamedAt(j.to) && j.uses(pod) && !hasEnded(pod) &&
		pod.DeletionTimestamp == nil && len(all) > 0 && !slices.ContainsFunc(all, runs)
}

// restartsFreely reports whether a pod's restart costs nothing. A Job would count it as a failure, an ephemeral volume
// would go with the pod, and a bare pod may need a webhook that does not run yet.
func restartsFreely(ctx context.Context, core typedcorev1.CoreV1Interface, pod *corev1.Pod) bool {
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }) {
		return false
	}
	if owner := metav1.GetControllerOf(pod); owner != nil {
		return owner.APIVersion == "apps/v1"
	}
	return checkAdmitted(ctx, core, successor(pod, pod.Spec.NodeName)) == nil
}

// needsRestart reports whether one of the jobs makes a pod's restart necessary, or worth while.
func needsRestart(ctx context.Context, core typedcorev1.CoreV1Interface, pod *corev1.Pod, all []*job) bool {
	return slices.ContainsFunc(all, func(j *job) bool { return j.outdates(pod) }) ||
		(slices.ContainsFunc(all, func(j *job) bool { return j.keptWaiting(pod) }) && restartsFreely(ctx, core, pod))
}

// isBare reports whether only a restore would make the pod again. One that its user has deleted is not wanted back.
// One that Kubernetes has evicted from a dead node is.
func isBare(pod *corev1.Pod) bool {
	evicted := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Reason == "DeletionByTaintManager"
	})
	return metav1.GetControllerOf(pod) == nil && (pod.DeletionTimestamp == nil || evicted)
}

// restartPods restarts those pods of a job's claim that need it. One with other volumes in this run waits for the last
// of them, since a database could damage restored data with a log that is not.
func (r Restorer) restartPods(
	ctx context.Context, core typedcorev1.CoreV1Interface, s *survey, j *job, all []*job,
) error {
	pods, err := core.Pods(j.claim.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list its pods: %w", err)
	}
	var stopping []*corev1.Pod
	for i := range pods.Items {
		pod := &pods.Items[i]
		if !j.uses(pod) || !needsRestart(ctx, core, pod, all) {
			continue
		}
		unfinished := slices.IndexFunc(all, func(other *job) bool {
			return other.uses(pod) && !other.done && other.result != Skipped
		})
		if unfinished >= 0 {
			r.ui.Progress(fmt.Sprintf("%s: the pod %s is not restarted until %s is restored too",
				j.claim, pod.Name, all[unfinished].claim))
			continue
		}
		r.ui.Progress(fmt.Sprintf("%s: restarting the pod %s", j.claim, pod.Name))
		if err := keepIfBare(ctx, core, pod); err != nil {
			return err
		}
		if err := stop(ctx, core, s, pod); err != nil {
			return err
		}
		stopping = append(stopping, pod)
	}
	errs := []error{makeKeptPods(ctx, core, s, j)}
	for _, pod := range stopping {
		errs = append(errs, awaitGone(ctx, core, pod))
	}
	return errors.Join(errs...)
}

func keepIfBare(ctx context.Context, core typedcorev1.CoreV1Interface, pod *corev1.Pod) error {
	if !isBare(pod) {
		return nil
	}
	kept := corev1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	kept.ManagedFields = nil
	document, err := json.Marshal(kept)
	if err != nil {
		return err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name:   "restarting-pod-" + string(pod.UID),
			Labels: map[string]string{restartingLabel: pod.Namespace},
		},
		Data: map[string][]byte{restartingKey: document},
	}
	_, err = core.Secrets(metav1.NamespaceSystem).Create(ctx, secret, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("keep a copy of the pod %s, which was not restarted: %w", pod.Name, err)
	}
	return nil
}

// stop deletes a pod. On a node that does not answer, no kubelet would ever confirm that.
func stop(ctx context.Context, core typedcorev1.CoreV1Interface, s *survey, pod *corev1.Pod) error {
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	if !s.hosts[pod.Spec.NodeName].answers() {
		options.GracePeriodSeconds = new(int64)
	}
	err := core.Pods(pod.Namespace).Delete(ctx, pod.Name, *options)
	// A conflict means that another pod has its name.
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return fmt.Errorf("delete the pod %s: %w", pod.Name, err)
	}
	return nil
}

func awaitGone(ctx context.Context, core typedcorev1.CoreV1Interface, pod *corev1.Pod) error {
	patience := stopPatience
	if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil {
		patience += time.Duration(*grace) * time.Second
	}
	cause := errors.New("it is still there")
	for range retry.PollFor(ctx, pollEvery/4, patience) {
		current, err := core.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || (err == nil && current.UID != pod.UID) {
			return nil
		}
		if err != nil {
			cause = err
		}
	}
	return fmt.Errorf("wait for the pod %s to end: %w", pod.Name, cause)
}

// makeKeptPods makes the bare pods of a job's claim again, also those that an interrupted run has kept.
func makeKeptPods(ctx context.Context, core typedcorev1.CoreV1Interface, s *survey, j *job) error {
	secrets := core.Secrets(metav1.NamespaceSystem)
	kept, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: restartingLabel + "=" + j.claim.Namespace})
	if err != nil {
		return fmt.Errorf("look for pods to make again: %w", err)
	}
	var errs []error
	for _, secret := range kept.Items {
		var pod corev1.Pod
		if json.Unmarshal(secret.Data[restartingKey], &pod) != nil || !j.uses(&pod) {
			continue
		}
		if err := makeAgain(ctx, core, s, &pod, j.to.Node); err != nil {
			errs = append(errs, fmt.Errorf("the pod %s is kept in the Secret kube-system/%s for the next run: %w",
				pod.Name, secret.Name, err))
			continue
		}
		errs = append(errs, secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{}))
	}
	return errors.Join(errs...)
}

func makeAgain(ctx context.Context, core typedcorev1.CoreV1Interface, s *survey, old *corev1.Pod, node string) error {
	if err := stop(ctx, core, s, old); err != nil {
		return err
	}
	if err := awaitGone(ctx, core, old); err != nil {
		return err
	}
	_, err := core.Pods(old.Namespace).Create(ctx, successor(old, node), metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// successor returns the pod to make in the place of a bare one, whose volume is on that node.
func successor(old *corev1.Pod, node string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       old.Namespace,
			Name:            old.Name,
			Labels:          old.Labels,
			Annotations:     old.Annotations,
			OwnerReferences: old.OwnerReferences,
		},
		Spec: old.Spec,
	}
	pod.Spec.EphemeralContainers = nil // A new pod may have none.
	if pod.Spec.NodeName != node {
		pod.Spec.NodeName = ""
	}
	return pod
}

// checkPodsCanReturn refuses to restart a bare pod that the apiserver would not admit again.
func checkPodsCanReturn(ctx context.Context, core typedcorev1.CoreV1Interface, j *job) error {
	pods, err := core.Pods(j.claim.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the pods of %s: %w", j.claim, err)
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		if !j.outdates(pod) || !isBare(pod) {
			continue
		}
		if err := checkAdmitted(ctx, core, successor(pod, j.to.Node)); err != nil {
			return fmt.Errorf("the pod %s has no controller, and might not be admitted again; "+
				"delete it yourself, and run this again: %w", pod.Name, err)
		}
	}
	return nil
}

// checkAdmitted works for a name that is taken, since the apiserver admits a pod before it finds that.
func checkAdmitted(ctx context.Context, core typedcorev1.CoreV1Interface, pod *corev1.Pod) error {
	_, err := core.Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
