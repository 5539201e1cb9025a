// Package localvolume provides PersistentVolumes as directories on the nodes. The leader gives each node
// orders through its feed, and the node answers in an annotation on its Node.
package localvolume

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
)

const (
	// Component is the name under which `status` shows problems.
	Component = "local-volumes"
	// ProvisionerName is what a StorageClass names to be served here.
	ProvisionerName = "atoll.dev/local-path"

	answersAnnotation = "atoll.dev/local-volumes"
)

// Orders are a node's feed, by the names of its volumes. A volume without an order is left alone.
type Orders map[string]Order

// Order says what a node is to do about one volume.
type Order struct {
	Action action `json:"action"`
	Claim  string `json:"claim,omitempty"`
	// Root is where to make the volume. Empty means the node's default.
	Root string `json:"root,omitempty"`
	// Path is that of a volume that has been made.
	Path string `json:"path,omitempty"`
	// Token repeats the node's, and so confirms a deletion. An order out of a restored backup cannot.
	Token string `json:"token,omitempty"`
}

type action string

const (
	create action = "create"
	keep   action = "keep"
	remove action = "delete"
)

// answers are by the volumes' names. A volume that is kept and well has none.
type answers map[string]answer

type answer struct {
	State   state  `json:"state"`
	Path    string `json:"path,omitempty"`
	Token   string `json:"token,omitempty"`
	Message string `json:"message,omitempty"`
}

type state string

const (
	created state = "created"
	// asking is a node that waits for its token to come back before it deletes.
	asking  state = "asking"
	deleted state = "deleted"
	failed  state = "failed"
)

// answersOf is asked only about a node's own volumes, as the node can write anything here.
func answersOf(node *corev1.Node) (all answers) {
	if json.Unmarshal([]byte(node.Annotations[answersAnnotation]), &all) != nil {
		return nil
	}
	return all
}

// metadataPatch is a merge patch, in which nil removes a key.
type metadataPatch struct {
	ResourceVersion string             `json:"resourceVersion,omitempty"`
	Labels          map[string]*string `json:"labels,omitempty"`
	Annotations     map[string]*string `json:"annotations,omitempty"`
}

func (p metadataPatch) encode() []byte {
	data, _ := json.Marshal(map[string]metadataPatch{"metadata": p})
	return data
}
