package leader

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"atoll.dev/atoll/internal/controlplane/identity"
	"atoll.dev/atoll/internal/profile"
)

const rolePrefix = "node-role.kubernetes.io/"

// labelRoles mirrors the role that a node declares into the label that a kubelet may not set itself.
func (l Leader) labelRoles(ctx context.Context, records identity.Records) error {
	var problems []error
	for _, node := range l.Nodes.List() {
		pin, _ := records.Pin(node.Name)
		role, due := roleToMirror(node, pin)
		if !due {
			continue
		}
		patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"}}}`, rolePrefix+role)
		if _, err := l.Client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); !apierrors.IsNotFound(err) {
			problems = append(problems, err)
		}
	}
	return errors.Join(problems...)
}

func roleToMirror(node *corev1.Node, pin identity.Pin) (string, bool) {
	for label := range node.Labels {
		if strings.HasPrefix(label, rolePrefix) {
			return "", false
		}
	}
	role := node.Labels[profile.RoleLabel]
	// A worker must not attract the pods that are meant for controllers.
	privileged := role == profile.ControllerRole || role == "master"
	return role, role != "" && (!privileged || pin.Controller != "")
}
