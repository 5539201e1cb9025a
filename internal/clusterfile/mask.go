package clusterfile

import (
	"net/netip"
	"strings"
)

// Mask makes a line that came from the file fit to show. Like an export, it takes the value of any variable for a secret.
func (f *File) Mask(text string) string {
	// Anything shorter would match by chance.
	const shortest = 6
	spans := captured(text, secretsInText...)
	for _, t := range f.templates {
		for _, p := range t.values {
			if _, err := netip.ParseAddr(p.value); err == nil || len(p.value) < shortest {
				continue
			}
			for from := 0; strings.Contains(text[from:], p.value); from = spans[len(spans)-1].end {
				start := from + strings.Index(text[from:], p.value)
				spans = append(spans, span{start, start + len(p.value)})
			}
		}
	}
	return replaceSpans(text, spans, func(secret string) string {
		// What is hidden already may say more, such as that it has changed.
		if strings.HasPrefix(secret, "(") {
			return secret
		}
		return redacted
	})
}

// MaskText puts mask in the place of whatever looks like a secret in any text.
func MaskText(text, mask string) string {
	return replaceSpans(text, captured(text, secretsInText...), func(string) string { return mask })
}
