package identity

import "strings"

// ControllerRecord is the name of the ConfigMap that holds a controller's record.
func ControllerRecord(controller string) string { return objectName(kindController, controller) }

// ControllerOfRecord is the reverse. It is false for the record of a node.
func ControllerOfRecord(configMap string) (string, bool) {
	return strings.CutPrefix(configMap, ControllerRecord(""))
}
