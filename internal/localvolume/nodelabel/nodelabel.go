// Package nodelabel is the label that ties local volumes to their node.
package nodelabel

import (
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Key has a prefix that no node may claim, as it could another's host name label.
const Key = corev1.LabelNamespaceNodeRestriction + "/atoll-volumes"

// Value is a node's name, unless that is too long for a label.
func Value(node string) string {
	if len(node) <= validation.LabelValueMaxLength {
		return node
	}
	return fmt.Sprintf("%.30s_%.16x", node, sha256.Sum256([]byte(node)))
}
