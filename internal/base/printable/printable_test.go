package printable

import "testing"

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		"größe 模型":          "größe 模型",
		"a\x1b[2Jb":         `a\x1b[2Jb`,
		"one\r\ntwo\tthree": `one\r\ntwo three`,
		"\u009b\u202e\xff":  `\u009b\u202e` + "\ufffd",
	} {
		if got := Line(text); got != want {
			t.Errorf("Line(%q) = %q, want %q", text, got, want)
		}
	}
}
