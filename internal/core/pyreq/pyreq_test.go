package pyreq

import (
	"io/fs"
	"slices"
	"testing"
)

func TestFilesFollowsIncludes(t *testing.T) {
	disk := map[string]string{
		"a/requirements.txt": "\ufeff-r base.txt # ours\r\n# -r commented.txt\r\n--constraint=../pins.txt\r\n-r https://example.com/x.txt\r\n",
		"a/base.txt":         "  -rrequirements.txt\n-c /site/pins.txt\n--requirement more/dev.txt", "pins.txt": "", "/site/pins.txt": "", "a/more/dev.txt": "",
		"p/pyproject.toml": "-r nothing", "p/uv.lock": "", "broken.txt": "-r gone.txt",
		"utf16.txt": "\xff\xfe-\x00r\x00 \x00x\x00\r\x00\n\x00", "x": "",
	}
	for first, want := range map[string][]string{
		"./a/requirements.txt": {"a/requirements.txt", "a/base.txt", "pins.txt", "/site/pins.txt", "a/more/dev.txt"},
		"p/pyproject.toml":     {"p/pyproject.toml", "p/uv.lock"},
		"utf16.txt":            {"utf16.txt", "x"},
		"broken.txt":           {"broken.txt"},
	} {
		files, err := Files(first, func(path string) ([]byte, error) {
			if text, found := disk[path]; found {
				return []byte(text), nil
			}
			return nil, fs.ErrNotExist
		})
		var got []string
		for _, file := range files {
			got = append(got, file.Path)
		}
		if !slices.Equal(got, want) || (err != nil) != (first == "broken.txt") {
			t.Errorf("%s gave %q, %v", first, got, err)
		}
	}
}

func TestLockSharesNoLoginAndNoLocalPath(t *testing.T) {
	for _, c := range []struct {
		line          string
		shared, local bool
	}{
		{"torch==2.1.0+cpu", true, false},
		{"lab @ git+https://example.com/lab.git@0123abc", true, false},
		{"lab @ git+https://me:hunter2@example.com/lab.git@0123abc", false, false},
		{"-e .", false, true},
		{"./vendor/lab", false, true},
		{"vendor/lab", false, true},
		{"lab @ file:///wheels/lab.whl", false, true},
	} {
		if versions, local := Lock(c.line + "\n"); (versions == c.line+"\n") != c.shared || !c.shared && versions != "" || local != c.local {
			t.Errorf("%s gave %q, %v", c.line, versions, local)
		}
	}
}

func TestNamesVersion(t *testing.T) {
	for text, want := range map[string]bool{
		"torch": false, "torch # >=2": false, "torchvision==1": false, "# torch==2.1": false, "torch\n==": false,
		"torch; python_version>='3'": false, "Torch >= 2": true, "numpy\r\ntorch[opt]==2.1": true, " torch~=2.1": true,
	} {
		if NamesVersion([]File{{Text: text}}, "torch") != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
