package driver

import (
	"nomad-driver-elastic/internal/nomadplugin/schema"
)

var (
	text    = schema.Attr(schema.String)
	number  = schema.Attr(schema.Number)
	flag    = schema.Attr(schema.Bool)
	texts   = schema.Attr(schema.List(schema.String))
	numbers = schema.Attr(schema.List(schema.Number))
)

// pluginSchema is the plugin's block in the Nomad agent's config. It decodes into pluginConfig.
var pluginSchema = schema.Object{
	"consul": schema.Block(schema.Object{
		"address": text, "token": text, "token_file": text, "ca_file": text, "cert_file": text, "key_file": text,
		"enabled": flag,
	}),
	"nomad": schema.Block(schema.Object{
		"address": text, "token": text, "token_file": text, "ca_file": text, "cert_file": text, "key_file": text,
		"identity_only": flag,
	}),
	"namespace":    schema.BlockList(schema.Object{"name": text.Required(), "users": texts, "default_user": text}),
	"metrics":      schema.Block(schema.Object{"address": text}),
	"gang":         schema.Block(gangSchema),
	"cache":        schema.Block(schema.Object{"dir": text, "max_size": text}),
	"cdi_dirs":     texts,
	"uv":           text,
	"keep_ended":   text,
	"prefix":       text,
	"default_user": text,
	"allow_root":   flag,
	"state_dir":    text,
}

// taskSchema is a task's config block. It decodes into jobspec.Raw.
var taskSchema = schema.Object{
	"command":   text.Required(),
	"args":      texts,
	"framework": text,
	"role":      text,
	"work_dir":  text,
	"preload":   texts,

	"image":           text,
	"project":         text,
	"requirements":    text,
	"registry_auth":   text,
	"prepare_timeout": text,

	"np":            text,
	"np_step":       number,
	"nproc":         number,
	"share_devices": flag,
	"address":       text,
	"interface":     text,

	"max_restarts":     number,
	"restart_refill":   text,
	"fatal_exit_codes": numbers,
	"ban_after":        number,
	"ban_for":          text,

	"join_timeout":  text,
	"settle":        text,
	"lease":         text,
	"stop_signal":   text,
	"stop_grace":    text,
	"failure_grace": text,
	"hang_timeout":  text,
	"start_timeout": text,
	"time_limit":    text,

	"log_max_files":   number,
	"log_max_size_mb": number,

	"state": schema.Block(schema.Object{"dir": text, "every": text}),
	"paddle": schema.Block(schema.Object{
		"ips": texts, "start_port": number, "sort_ip": flag, "elastic_level": number,
	}),
	"di_engine": schema.Block(schema.Object{
		"topology": text, "parallel_workers": number, "mq_type": text, "platform_spec": text,
	}),
}

// gangSchema is the gang block of the driver's config.
var gangSchema = schema.Object{
	"enabled":     schema.Attr(schema.Bool),
	"yield_after": schema.Attr(schema.String),
	"retry_after": schema.Attr(schema.String),
}
