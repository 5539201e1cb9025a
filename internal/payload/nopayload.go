//go:build nopayload

package payload

import "embed"

const usesHostPrograms = true

var assets embed.FS
