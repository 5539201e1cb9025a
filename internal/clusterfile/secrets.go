package clusterfile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// secretName ends the name of a key, flag or variable whose value is itself a
// secret, but not one such as token-file, which only says where to find one.
const secretName = `(?:pass|passwd|password|passphrase|pwd|secret|token|credentials?|(?:secret|access|api|private|auth|license)[-_]?key)`

// word matches a value in quotes or up to a separator, and captures it without the quotes.
const word = `(?:"([^"]*)"|'([^']*)'|([^\s"'&]+))`

var (
	secretKey  = regexp.MustCompile(`(?i)` + secretName + `$`)
	secretFlag = regexp.MustCompile(`(?i)^--?[\w.-]*` + secretName + `$`)

	// Each group of these is a secret inside longer text.
	secretsInText = []*regexp.Regexp{
		// Generous, because passwords are often left unescaped.
		regexp.MustCompile(`://[^\s/:@]*:(\S+)@`),
		regexp.MustCompile(`https?://([^\s/:@]+)@`),
		regexp.MustCompile(`(?i)[?&](?:[\w-]*(?:signature|sig|key|auth))=([^\s"'&]+)`),
		regexp.MustCompile(`(?i)` + secretName + `["']?(?:[ \t]*=[ \t]*|:[ \t]+)` + word),
		regexp.MustCompile(`(?i)` + secretName + `":` + word),
		regexp.MustCompile(`(?i)(?:^|[\s"'=])--?[\w.-]*` + secretName + `[ \t]+` + word),
		regexp.MustCompile(`(?i)(?:\bbearer|authorization:[ \t]*\w+)[ \t]+([^\s"']+)`),
		regexp.MustCompile(`\s(?:-u|--user)[ =]["']?[^\s:]+:([^\s"']*[^\s"'\d][^\s"']*)`),
		regexp.MustCompile(`\blogin\b.*\s-p[ \t]*` + word),
		regexp.MustCompile(`(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----.*-----END [A-Z ]*PRIVATE KEY-----)`),
	}
	// DataSourcePassword captures that of a database's URL, which may hold any character.
	DataSourcePassword = regexp.MustCompile(`(?s)://[^/:@]*:(.+)@`)
	// A comment may be a setting that was switched off, cut from the keys that say what it is.
	blobInComment = regexp.MustCompile(`(?:^|[\s#])([A-Za-z0-9+/]{32,}=*)(?:\s|$)`)

	envFlag       = regexp.MustCompile(`(?:^|\s)(?:--env|-e)[=\s]+(?:"(\w+)=((?:[^"\\]|\\.)*)"|'(\w+)=([^']*)'|(\w+)=((?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|\S)+))`)
	harmlessName  = regexp.MustCompile(`(?i)^(PATH|LANG|LANGUAGE|LC_\w+|TZ|GOGC|GOMAXPROCS|GOMEMLIMIT|SSL_CERT_(FILE|DIR)|\w+_PROXY)$`)
	harmlessValue = regexp.MustCompile(`(?i)^(true|false|yes|no|on|off|\d{1,3})$`)
)

// HarmlessVariable holds for a value in which only the password of a URL can be secret.
func HarmlessVariable(name, value string) bool {
	if strings.Contains(value, "@") && !strings.Contains(value, "://") {
		return false
	}
	return harmlessName.MatchString(name) || harmlessValue.MatchString(value) && !secretKey.MatchString(name)
}

// span is a part of a text, by offsets.
type span struct{ start, end int }

func captured(text string, patterns ...*regexp.Regexp) []span {
	var spans []span
	for _, pattern := range patterns {
		for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
			for i := 2; i < len(match); i += 2 {
				if match[i] < match[i+1] {
					spans = append(spans, span{match[i], match[i+1]})
				}
			}
		}
	}
	return spans
}

// envValues finds the values of --env in an item of installFlags. The flag may end the item before it.
func envValues(previous, item string) []span {
	lead := ""
	if previous = " " + strings.TrimSpace(previous); strings.HasSuffix(previous, " --env") || strings.HasSuffix(previous, " -e") {
		lead = "-e "
	}
	text := lead + item
	var spans []span
	for pair := range slices.Chunk(envCaptures(text), 2) {
		if name, value := pair[0], pair[1]; !HarmlessVariable(text[name.start:name.end], text[value.start:value.end]) {
			spans = append(spans, span{max(0, value.start-len(lead)), value.end - len(lead)})
		}
	}
	return spans
}

// envCaptures returns each variable's name and then its value, even an empty one.
func envCaptures(text string) []span {
	var spans []span
	for _, match := range envFlag.FindAllStringSubmatchIndex(text, -1) {
		for group := range slices.Chunk(match[2:], 2) {
			if group[0] >= 0 {
				spans = append(spans, span{group[0], group[1]})
			}
		}
	}
	return spans
}

// replaceSpans treats spans that overlap as one.
func replaceSpans(text string, spans []span, with func(secret string) string) string {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var out strings.Builder
	offset := 0
	for i := 0; i < len(spans); {
		current := spans[i]
		for i++; i < len(spans) && spans[i].start < current.end; i++ {
			current.end = max(current.end, spans[i].end)
		}
		if current.start < current.end {
			out.WriteString(text[offset:current.start] + with(text[current.start:current.end]))
			offset = current.end
		}
	}
	return out.String() + text[offset:]
}
