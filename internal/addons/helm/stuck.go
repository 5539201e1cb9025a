package helm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/kube"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/resource"
)

func ofKind(objects kube.ResourceList, kind string) kube.ResourceList {
	return objects.Filter(func(object *resource.Info) bool { return object.Mapping.GroupVersionKind.GroupKind().String() == kind })
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// clearStuckJobs deletes the Jobs that have failed or cannot start, so that they are made anew: a Job can be neither changed nor run again.
func (s *session) clearStuckJobs(objects kube.ResourceList) error {
	for _, object := range ofKind(objects, "Job.batch") {
		jobs := s.client.BatchV1().Jobs(object.Namespace)
		job, err := jobs.Get(s.ctx, object.Name, metav1.GetOptions{})
		if err == nil && s.marked(job) && isStuck(job) {
			err = jobs.Delete(s.ctx, job.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
		}
		if unlessGone(err) != nil {
			return fmt.Errorf("run the Job %s again: %w", object.Name, err)
		}
	}
	return nil
}

func isStuck(job *batchv1.Job) bool {
	return job.Status.CompletionTime == nil && *cmp.Or(job.Status.Ready, new(int32)) == 0
}

// clearStuckPods deletes the pods of a StatefulSet that a former template has kept from getting ready.
// Kubernetes waits for those for ever before it goes on to the corrected template. Their volumes stay.
func (s *session) clearStuckPods(objects kube.ResourceList) error {
	for _, object := range ofKind(objects, "StatefulSet.apps") {
		var set *appsv1.StatefulSet
		err := wait.PollUntilContextTimeout(s.ctx, 200*time.Millisecond, s.timeout, true, func(ctx context.Context) (_ bool, err error) {
			set, err = s.client.AppsV1().StatefulSets(object.Namespace).Get(ctx, object.Name, metav1.GetOptions{})
			return err == nil && set.Status.ObservedGeneration >= set.Generation, err
		})
		if err == nil {
			err = s.clearPodsOf(set)
		}
		if err != nil {
			return fmt.Errorf("restart the stuck pods of the StatefulSet %s: %w", object.Name, err)
		}
	}
	return nil
}

func (s *session) clearPodsOf(set *appsv1.StatefulSet) error {
	// With these, the user decides which pods are replaced.
	strategy := set.Spec.UpdateStrategy
	if rolling := strategy.RollingUpdate; strategy.Type == appsv1.OnDeleteStatefulSetStrategyType || rolling != nil && *cmp.Or(rolling.Partition, new(int32)) > 0 {
		return nil
	}
	pods := s.client.CoreV1().Pods(set.Namespace)
	list, err := pods.List(s.ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)})
	if err != nil {
		return err
	}
	for _, pod := range list.Items {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
		if ready || !metav1.IsControlledBy(&pod, set) || pod.Labels[appsv1.StatefulSetRevisionLabel] == set.Status.UpdateRevision {
			continue
		}
		// A conflict means that the pod has been replaced already.
		if err := pods.Delete(s.ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID))); unlessGone(err) != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}
