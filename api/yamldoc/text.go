package yamldoc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// The parser reads YAML 1.2 well enough, but refuses a file that says so.
	yaml12Directive = regexp.MustCompile(`(?m)^%YAML 1\.2\b`)
)

// Text returns data as the UTF-8 text that Load would parse. An error is an *Error.
func Text(name string, data []byte) (string, error) {
	text, fault := toText(data)
	if fault != nil {
		return "", &Error{Problems: []Finding{{Kind: Invalid, File: name, Line: fault.line, Message: fault.message}}}
	}
	return text, nil
}

// toText returns data as UTF-8 with "\n" line ends. Bytes of other encodings
// become U+FFFD, which is harmless in a comment and refused in a value.
func toText(data []byte) (string, *fault) {
	if len(data) > MaxSize {
		return "", &fault{message: fmt.Sprintf(
			"the file is too large: at least %d bytes, and the limit is %d (1 MiB); check that it is the right file", len(data), MaxSize)}
	}
	var text string
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		text = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		text = fromUTF16(data, binary.BigEndian)
	default:
		text = strings.ToValidUTF8(string(data), string(utf8.RuneError))
	}
	text = lineEnds.Replace(strings.TrimLeft(text, byteOrderMark))
	if before, _, found := strings.Cut(text, "\x00"); found {
		return "", &fault{
			line:    strings.Count(before, "\n") + 1,
			message: "the file holds NUL bytes, so it is damaged, binary or in an unknown encoding; save it as UTF-8 text",
		}
	}
	return yaml12Directive.ReplaceAllString(text, "%YAML 1.1"), nil
}

func fromUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, 0, len(data)/2)
	for ; len(data) >= 2; data = data[2:] {
		units = append(units, order.Uint16(data))
	}
	// Half a unit is left when the file was cut, or a Unix tool appended to it.
	if len(bytes.TrimSpace(data)) > 0 {
		units = append(units, 0)
	}
	return string(utf16.Decode(units))
}
