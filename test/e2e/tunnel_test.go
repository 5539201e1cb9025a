package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
)

func (a airgap) logsExecAndPortForward(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if conn, err := a.controller.DialContext(ctx, "tcp", a.w1.Address().String()+":10250"); err == nil {
		t.Fatal("the controller can dial the worker, so this test would prove nothing", conn.Close())
	}
	for _, pod := range []string{"one", "two"} {
		must(t, containing(a.kubectl(t, "logs", pod), "probe started on "+pod))
		equal(t, "the output of exec", a.kubectl(t, "exec", pod, "--", "/probe", "-say=--data-dir"), "--data-dir\n")
	}

	ctx, cancel = context.WithCancel(t.Context())
	forward := a.controller.Command(ctx, "atoll", "kubectl", "port-forward", "--address=127.0.0.1", "pod/two", "9000:8080")
	must(t, forward.Start())
	defer func() {
		cancel()
		_ = forward.Wait()
	}()
	a.controller.awaitPage(t, "http://127.0.0.1:9000/hostname", "two")
}

func (a airgap) webhook(t *testing.T) {
	cert, key, err := certutil.GenerateSelfSignedCertKey("gate.default.svc", nil, nil)
	must(t, err)
	_, err = a.CoreV1().Secrets(namespace).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "gate"}, Data: map[string][]byte{"tls.crt": cert, "tls.key": key},
	}, metav1.CreateOptions{})
	must(t, err)
	a.run(t, probePod("gate", a.w2, func(pod *corev1.Pod) {
		pod.Spec.Volumes = []corev1.Volume{{Name: "tls", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "gate"}}}}
		// A subPath takes the mount program through its less common flags.
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{
			{Name: "tls", MountPath: "/tls/tls.crt", SubPath: "tls.crt"}, {Name: "tls", MountPath: "/tls/tls.key", SubPath: "tls.key"},
		}
	}))
	a.expose(t, "gate", 8443)

	guarded := map[string]string{"guarded": "yes"}
	_, err = a.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "gate"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "gate.atoll.test", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ObjectSelector: &metav1.LabelSelector{MatchLabels: guarded},
			ClientConfig: admissionv1.WebhookClientConfig{
				CABundle: cert, Service: &admissionv1.ServiceReference{Namespace: namespace, Name: "gate", Path: new("/admit"), Port: new(int32(8443))},
			},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
			}},
		}},
	}, metav1.CreateOptions{})
	must(t, err)
	eventually(t, func() error {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "guarded-", Labels: guarded}}
		if _, err := a.CoreV1().ConfigMaps(namespace).Create(t.Context(), object, metav1.CreateOptions{}); err != nil {
			return containing(err.Error(), "the probe says no")
		}
		return errors.New("the webhook was not asked")
	})
}
