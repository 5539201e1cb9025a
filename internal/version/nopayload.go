//go:build nopayload

package version

func init() { hasPayload = false }
