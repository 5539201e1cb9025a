//go:build !nopayload

package payload

import "embed"

const usesHostPrograms = false

//go:embed all:assets
var assets embed.FS
