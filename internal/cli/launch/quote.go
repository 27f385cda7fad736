package launch

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/zclconf/go-cty/cty"
)

// survivesHCL reports whether text comes out of HCL as it went in. HCL normalises Unicode.
func survivesHCL(text string) bool {
	return utf8.ValidString(text) && cty.NormalizeString(text) == text
}

// quote writes text as an HCL string. A sign before a brace is spelt as a code point: HCL's own
// escape, doubling the sign, goes wrong in a run of them.
func quote(text string) string {
	var quoted strings.Builder
	for i, r := range text {
		switch {
		case r == '"' || r == '\\':
			quoted.WriteString(`\` + string(r))
		case (r == '$' || r == '%') && strings.HasPrefix(strings.TrimLeft(text[i:], "$%"), "{"), r <= 0xffff && !unicode.IsPrint(r):
			fmt.Fprintf(&quoted, `\u%04x`, r)
		default:
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}

// signs matches what a template acts on, or trips over.
var signs = regexp.MustCompile(`[$%\r]`)

// literal keeps the Nomad client from evaluating a config value, which it reads as a template once more.
func literal(text string) string {
	if !strings.Contains(text, "${") && !strings.Contains(text, "%{") && !strings.Contains(text, "\r") {
		return text
	}
	return signs.ReplaceAllStringFunc(text, func(sign string) string { return fmt.Sprintf("${%q}", sign) })
}

const heredocEnd = "END_OF_FILE"

// needsEncoding matches what HCL or the template engine would change in a heredoc.
var needsEncoding = regexp.MustCompile(`[^\t\n -~]|[$%{]\{|` + heredocEnd + `|[^\n]\z|\A\z`)

// templateData returns an HCL expression for a template that renders to exactly data.
func templateData(data []byte) string {
	if needsEncoding.Match(data) {
		return quote(`{{ base64Decode "` + base64.StdEncoding.EncodeToString(data) + `" }}`)
	}
	return "<<" + heredocEnd + "\n" + string(data) + heredocEnd
}
