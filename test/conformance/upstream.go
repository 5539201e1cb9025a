//go:build upstream

package main

// The suite is this package's test. The import keeps what that needs in go.mod.
import _ "k8s.io/kubernetes/test/e2e"
