package launch

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"nomad-driver-elastic/internal/core/jobspec"
)

const groupName, taskName = "workers", "train"

// HCL returns the jobspec.
func (j *Job) HCL() string {
	file := hclwrite.NewEmptyFile()
	job := body{file.Body()}.labelledBlock("job", j.Name)
	job.text("type", "batch")
	job.text("namespace", j.Namespace)
	if j.NodePool != "" {
		job.text("node_pool", j.NodePool)
	}
	if j.priority != 0 {
		job.number("priority", j.priority)
	}
	for _, c := range append(j.needs(), j.constraints...) {
		block := job.block("constraint")
		if c.attribute != "" {
			block.text("attribute", c.attribute)
		}
		block.text("operator", c.operator)
		block.text("value", c.value)
	}

	group := job.labelledBlock("group", groupName)
	group.number("count", j.NP.Max)
	group.comment("The driver restarts workers. Nomad replaces a member that is lost.")
	restart := body{group.AppendNewBlock("restart", nil).Body()}
	restart.number("attempts", 0)
	restart.text("mode", "fail")
	reschedule := group.block("reschedule")
	reschedule.number("attempts", 3)
	reschedule.text("interval", "1h")
	reschedule.text("delay", "5s")
	group.comment("Train on while a Nomad client is away. Nomad replaces a dead machine's member after this time.")
	disconnect := body{group.AppendNewBlock("disconnect", nil).Body()}
	disconnect.text("lost_after", j.lostAfter().String())
	disconnect.text("reconcile", "keep_original")

	for i, v := range j.volumes {
		block := group.labelledBlock("volume", fmt.Sprint("volume", i))
		block.text("type", "host")
		block.text("source", v.source)
		block.SetAttributeValue("read_only", cty.BoolVal(v.readOnly))
	}

	j.writeTask(group.labelledBlock("task", taskName))
	return string(file.Bytes())
}

func (j *Job) writeTask(task body) {
	task.text("driver", "elastic")
	if j.user != "" {
		task.text("user", j.user)
	}
	task.comment("Above stop_grace, so that the workers have time to checkpoint.")
	task.text("kill_timeout", j.KillTimeout.String())
	writeConfig(task.block("config"), j.Config)

	if len(j.Env) > 0 {
		env := task.block("env")
		for _, name := range slices.Sorted(maps.Keys(j.Env)) {
			env.text(name, j.Env[name])
		}
	}

	resources := task.block("resources")
	resources.number("cpu", j.CPU)
	resources.number("memory", j.Memory)
	if j.Devices > 0 {
		resources.labelledBlock("device", j.Device).number("count", j.Devices)
	}

	for i, v := range j.volumes {
		mount := task.block("volume_mount")
		mount.text("volume", fmt.Sprint("volume", i))
		mount.text("destination", v.destination)
		mount.SetAttributeValue("read_only", cty.BoolVal(v.readOnly))
	}

	j.writeSecrets(task)
	for _, file := range j.templates {
		perms := "644"
		if file.executable {
			perms = "755"
		}
		writeTemplate(task, file.path, perms, templateData(file.data))
	}
}

// writeTemplate takes the data as HCL source.
func writeTemplate(task body, destination, perms, data string) body {
	block := task.block("template")
	block.text("destination", destination)
	block.text("perms", perms)
	block.text("change_mode", "noop")
	block.expression("data", data)
	return block
}

func writeConfig(config body, raw jobspec.Raw) {
	optionalText := func(name string, text *string) {
		if text != nil {
			config.expression(name, configValue(*text))
		}
	}
	config.expression("framework", configValue(raw.Framework))
	config.expression("command", configValue(raw.Command))
	config.expression("args", configList(raw.Args))
	config.expression("work_dir", configValue(raw.WorkDir))
	for _, field := range [][2]string{
		{"image", raw.Image}, {"project", raw.Project}, {"requirements", raw.Requirements}, {"registry_auth", raw.RegistryAuth},
	} {
		if field[1] != "" {
			config.expression(field[0], configValue(field[1]))
		}
	}
	config.optionalNumber("max_restarts", raw.MaxRestarts)
	optionalText("np", raw.NP)
	config.optionalNumber("nproc", raw.NProc)
	if raw.Role != "" {
		config.expression("role", configValue(raw.Role))
	}
	if len(raw.Preload) > 0 {
		config.expression("preload", configList(raw.Preload))
	}
	optionalText("hang_timeout", raw.HangTimeout)
	optionalText("join_timeout", raw.JoinTimeout)
	optionalText("stop_grace", raw.StopGrace)
	optionalText("time_limit", raw.TimeLimit)
	optionalText("settle", raw.Settle)
	if raw.State != nil {
		state := config.block("state")
		if raw.State.Dir != "" {
			state.expression("dir", configValue(raw.State.Dir))
		}
		if raw.State.Every != nil {
			state.expression("every", configValue(*raw.State.Every))
		}
	}
	if raw.Paddle != nil {
		paddle := config.block("paddle")
		paddle.optionalNumber("elastic_level", raw.Paddle.ElasticLevel)
		paddle.SetAttributeValue("sort_ip", cty.BoolVal(raw.Paddle.SortIP))
		paddle.optionalNumber("start_port", raw.Paddle.StartPort)
	}
}

func configValue(text string) string { return quote(literal(text)) }

func configList(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = configValue(text)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// body is the inside of a block. All text goes through quote, as hclwrite's own escaping changes some.
type body struct{ *hclwrite.Body }

func (b body) block(kind string) body {
	b.AppendNewline()
	return body{b.AppendNewBlock(kind, nil).Body()}
}

func (b body) labelledBlock(kind, label string) body {
	if len(b.Attributes()) > 0 {
		b.AppendNewline()
	}
	block := b.AppendNewBlock(kind, []string{"label"})
	// A label cannot be given as tokens, so the placeholder's token is rewritten.
	for _, token := range block.BuildTokens(nil) {
		if token.Type == hclsyntax.TokenQuotedLit {
			quoted := quote(label)
			token.Bytes = []byte(quoted[1 : len(quoted)-1])
		}
	}
	return body{block.Body()}
}

func (b body) comment(text string) {
	b.AppendNewline()
	b.AppendUnstructuredTokens(hclwrite.Tokens{{Type: hclsyntax.TokenComment, Bytes: []byte("# " + text + "\n")}})
}

// expression takes HCL source, which it leaves as it is.
func (b body) expression(name, source string) {
	b.SetAttributeRaw(name, hclwrite.Tokens{{Type: hclsyntax.TokenIdent, Bytes: []byte(source)}})
}

func (b body) text(name, text string) { b.expression(name, quote(text)) }

func (b body) number(name string, n int) { b.SetAttributeValue(name, cty.NumberIntVal(int64(n))) }

func (b body) optionalNumber(name string, n *int) {
	if n != nil {
		b.number(name, *n)
	}
}
