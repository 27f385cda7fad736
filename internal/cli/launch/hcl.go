package launch

import (
	"bytes"
	"strings"
	"text/template"

	"github.com/hashicorp/hcl/v2/hclwrite"
)

// HCL returns the jobspec.
func (j *Job) HCL() (string, error) {
	var text bytes.Buffer
	err := jobTemplate.Execute(&text, j)
	return string(hclwrite.Format(text.Bytes())), err
}

func configValue(text string) string { return quote(literal(text)) }

func configList(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = configValue(text)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

var jobTemplate = template.Must(template.New("job").Funcs(template.FuncMap{
	"quote": quote, "value": configValue, "list": configList, "data": templateData,
}).Parse(`job {{quote .Name}} {
type = "batch"
namespace = {{quote .Namespace}}
{{- with .NodePool}}
node_pool = {{quote .}}
{{- end}}

group "workers" {
count = {{.NP.Max}}

# The driver restarts workers. Nomad replaces a member that is lost.
restart {
attempts = 0
mode = "fail"
}

reschedule {
attempts = 3
interval = "1h"
delay = "5s"
}

task "train" {
driver = "elastic"

# Above stop_grace, so that the workers have time to checkpoint.
kill_timeout = {{quote .KillTimeout.String}}

config {
{{- with .Config}}
framework = {{value .Framework}}
command = {{value .Command}}
args = {{list .Args}}
work_dir = {{value .WorkDir}}
max_restarts = {{.MaxRestarts}}
{{- with .NP}}
np = {{value .}}
{{- end}}
{{- with .NProc}}
nproc = {{.}}
{{- end}}
{{- with .Role}}
role = {{value .}}
{{- end}}
{{- with .Preload}}
preload = {{list .}}
{{- end}}
{{- with .HangTimeout}}
hang_timeout = {{value .}}
{{- end}}
{{- with .JoinTimeout}}
join_timeout = {{value .}}
{{- end}}
{{- with .StopGrace}}
stop_grace = {{value .}}
{{- end}}
{{- with .Settle}}
settle = {{value .}}
{{- end}}
{{- with .Paddle}}

paddle {
elastic_level = {{.ElasticLevel}}
sort_ip = {{.SortIP}}
{{- with .StartPort}}
start_port = {{.}}
{{- end}}
}
{{- end}}
{{- end}}
}
{{- with .Env}}

env {
{{- range $name, $value := .}}
{{$name}} = {{quote $value}}
{{- end}}
}
{{- end}}

resources {
cpu = {{.CPU}}
memory = {{.Memory}}
{{- if .Devices}}

device {{quote .Device}} {
count = {{.Devices}}
}
{{- end}}
}
{{- range .Files}}

template {
destination = {{quote (print $.Config.WorkDir "/" .Path)}}
perms = "{{if .Executable}}755{{else}}644{{end}}"
change_mode = "noop"
data = {{data .Data}}
}
{{- end}}
}
}
}
`))
