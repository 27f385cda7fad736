package launch

import (
	"encoding/base64"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/spf13/pflag"
)

type sixCores struct{ gpus bool }

func (c sixCores) HasDevice(_, _ string) bool { return c.gpus }
func (sixCores) Cores(string) int             { return 6 }

// noise does not compress.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

// jobspecOf takes NAME=VALUE before the flags as variables. The notes follow the jobspec.
func jobspecOf(t *testing.T, commandLine string, clusterHasGPUs bool) (string, error) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"train.py": "import os\n", "ddp.py": "import torch.nn\n", "fleet.py": "import os\nfrom paddle import nn\n",
		"kept.py": "from nomad_elastic import State\n", "go.sh": "#!/bin/sh\npython fleet.py\n", "big.bin": noise(2 * maxInJob)} {
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags.SetNormalizeFunc(NormalizeFlag)
	var options Options
	options.Register(flags)
	words := strings.Fields(commandLine)
	for ; !strings.HasPrefix(words[0], "-") && strings.Contains(words[0], "="); words = words[1:] {
		name, value, _ := strings.Cut(words[0], "=")
		t.Setenv(name, value)
		defer func() { _ = os.Unsetenv(name) }()
	}
	if err := flags.Parse(words); err != nil {
		return "", err
	}
	job, err := options.Job(flags.Args(), "default", sixCores{clusterHasGPUs})
	if err != nil {
		return "", err
	}
	source := job.HCL()
	if _, problems := hclsyntax.ParseConfig([]byte(source), "job.hcl", hcl.InitialPos); problems.HasErrors() {
		t.Fatalf("%v\n%s", problems, source)
	}
	return strings.Join(append(strings.Fields(source), options.Notes...), " "), nil
}

func TestCommandLines(t *testing.T) {
	for _, c := range []struct {
		commandLine string
		gpus        bool
		// want is parts of the jobspec. One that begins with "!" must be missing.
		want []string
	}{
		{"--nnodes 2:4 --nproc-per-node 8 train.py --lr 0.1", true, []string{
			`job "train-`, "count = 4", `np = "2:4"`, "nproc = 8", `framework = "torch"`, `device "gpu" { count = 8 }`, "memory = 16384",
			`args = ["-u", "train.py", "--lr", "0.1"]`, `destination = "local/train.py"`,
		}},
		{"--nnodes=2 --nproc_per_node=8 train.py", false, []string{"count = 2", "!np =", "!device"}},
		{"--gpus-per-node 0 --standalone train.py", true, []string{"count = 1", "!device"}},
		{"--nproc-per-node gpu --gpus-per-node 4 --device nvidia/gpu train.py", false, []string{`device "nvidia/gpu" { count = 4 }`, "!nproc"}},
		{"--rdzv_id exp-1 --max_restarts 9 --master_port 1 -m train --nnodes 5", false, []string{
			`job "exp-1"`, "max_restarts = 9", `["-u", "-m", "train", "--nnodes", "5"]`, "local/train.py", `framework = "torch"`,
		}},
		{"--image docker://r.lab/t:1 --time-limit 8h --priority 70 --user @own --volume data:/data:ro --volume out:runs train.py", false, []string{
			`image = "docker://r.lab/t:1"`, "driver.elastic.images", `time_limit = "8h"`, "priority = 70", `user = "@own"`,
			`source = "data" read_only = true`, `destination = "local/runs" read_only = false`,
		}},
		{"--constraint meta.rack!=r1 --constraint distinct_hosts --join-timeout 1m train.py", false, []string{
			`{meta.rack}" operator = "!=" value = "r1"`, `operator = "distinct_hosts"`, `lost_after = "30s"`, "!driver.elastic.",
		}},
		{"KEY=hunter2 --name j --secret KEY train.py", false, []string{"nomad/jobs/j/workers/train", "env = true", "!hunter2"}},
		{"--state-dir /shared/state --state-every 5m ddp.py", false, []string{`state { dir = "/shared/state" every = "5m" }`, "only if it has --name ddp-"}},
		{"--state --name j ddp.py", false, []string{"state { }", "!--name"}},
		{"kept.py", false, []string{"state { }"}},
		{"--state=false kept.py", false, []string{"!state {"}},
		{"-m installed.module", false, []string{`"installed.module"`, "!template"}},
		{"--no_python train.py", false, []string{`command = "./train.py"`, `perms = "755"`}},
		{"--no-ship /shared/train.py", false, []string{`"/shared/train.py"`, "!template"}},
		{"--gpus 0,1 --python venv/bin/python ddp.py", false, []string{`framework = "torch"`, `command = "/`, "count = 2"}},
		{"--nnode=2 --nproc=3 --max_r 7 train.py", false, []string{"count = 2", "nproc = 3", "max_restarts = 7"}},
		{"--nproc-per-node=cpu train.py", true, []string{"nproc = 6", "!device"}},
		{"--nproc-per-node xpu train.py", false, []string{`device "xpu"`}},
		{"--shutdown-timeout 60 train.py", false, []string{`stop_grace = "60s"`, `kill_timeout = "1m15s"`}},
		{"--rdzv-conf join_timeout=900,timeout=5,last_call_timeout=3,read_timeout=9 train.py", false, []string{
			`join_timeout = "900s"`, `settle = "3s"`, "Ignoring read_timeout in --rdzv-conf",
		}},
		{"--run-path --no-python train.py", false, []string{`["-u", "train.py"]`}},
		{"PET_NNODES=3 PET_MAX_RESTARTS=1 PET_MODULE=2 PET_TEE=3 PADDLE_NNODES=9 --max-restarts 2 ddp", false, []string{
			"count = 3", "max_restarts = 2", `"-m", "ddp"`, "Ignoring PET_TEE", "--nnodes 3 from PET_NNODES",
		}},
		{"PADDLE_NNODES=3 PADDLE_DEVICES=0,1,2 PET_MAX_RESTARTS=1 --nnodes 2 --npus 0 fleet.py", false, []string{
			"count = 3", "max_restarts = 3", `device "npu" { count = 3 }`,
		}},
		{"--device 0,1 fleet.py", false, []string{`device "gpu" { count = 2 }`}},
		{"--job_id j ./go.sh x", false, []string{`command = "./go.sh"`, `args = ["x"]`, `perms = "755"`, `framework = "paddle"`}},
		{"--file fleet.py go.sh", false, []string{`command = "./go.sh"`, `framework = "paddle"`}},
		{"--gpus 0 bash -c true", false, []string{`command = "bash"`}},
		{"fleet.py", false, []string{`framework = "paddle"`, "!paddle {"}},
		{"--job_id j --np 1:3 --max_restart 5 --npus 4,7 --elastic_level 2 --elastic_timeout 30 --sort_ip true --start_port 7000 train.py", false, []string{
			`job "j"`, `framework = "paddle"`, `np = "1:3"`, "max_restarts = 5", `device "npu" { count = 2 }`, `settle = "30s"`,
			"paddle { elastic_level = 1 sort_ip = true start_port = 7000 }",
		}},
	} {
		source, err := jobspecOf(t, c.commandLine, c.gpus)
		if err != nil {
			t.Errorf("%s: %v", c.commandLine, err)
		}
		for _, part := range c.want {
			if text, unwanted := strings.CutPrefix(part, "!"); strings.Contains(source, text) == unwanted {
				t.Errorf("%s: want %s in\n%s", c.commandLine, part, source)
			}
		}
	}
}

func TestBadCommandLines(t *testing.T) {
	for commandLine, want := range map[string]string{
		"--nnodes 0 train.py":                          `--nnodes "0"`,
		"--standalone --nnodes 2 train.py":             "--standalone means one member",
		"--nproc-per-node all train.py":                `--nproc-per-node "all"`,
		"--rdzv train.py":                              "could be any of --rdzv-backend, --rdzv-conf",
		"--rdzv-conf join_timeout=1h train.py":         "whole number of seconds",
		"--shutdown-timeout -1 train.py":               `stop_grace = "-1s"`,
		"PET_MAX_RESTARTS=many train.py":               `PET_MAX_RESTARTS="many"`,
		"PADDLE_SERVER_NUM=2 fleet.py":                 "PADDLE_SERVER_NUM: parameter servers need a jobspec",
		"--nproc-per-node 3 --gpus 0,1 train.py":       "more than the 2 devices",
		"--gpus 0 --gpus-per-node 2 train.py":          "another flag",
		"--gpus-per-node -1 train.py":                  `--gpus-per-node "-1"`,
		"--max-restarts -1 train.py":                   "max_restarts = -1",
		"--hang-timeout 5 train.py":                    `hang_timeout = "5"`,
		"--framework caffe train.py":                   `framework = "caffe"`,
		"--framework torch --elastic_level 0 train.py": "a paddle block needs",
		"--run_mode ps train.py":                       `--run_mode "ps"`,
		"--ips a,b train.py":                           "--ips",
		"--name a/b train.py":                          `--name "a/b"`,
		"--env 1=2 train.py":                           `--env "1=2"`,
		"--memory 0 train.py":                          "--memory 0",
		"--file big.bin train.py":                      "The largest are big.bin (2.0 MiB)",
		"--file big.bin --registry team train.py":      `--registry "team"`,
		"--image Team/Train train.py":                  `image = "Team/Train"`,
		"--requirements none.txt train.py":             `--requirements "none.txt"`,
		"--volume /data:/data train.py":                "NAME is a host volume",
		"--constraint rack=r1 train.py":                `--constraint "rack=r1"`,
		"--priority 0 train.py":                        "--priority 0",
		"--state-every 1m train.py":                    `state.every = "1m"`,
		"--time-limit 8 train.py":                      `time_limit = "8"`,
		"--output /tmp/runs train.py":                  `--output "/tmp/runs"`,
		"--secret NOT_SET_HERE train.py":               "not set here",
		"--secret KEY=hunter2 train.py":                "--secret KEY...: want NAME",
		"--name a.b --secret PATH train.py":            `--name "a.b"`,
		"--file missing train.py":                      `--file "missing"`,
		"--no-ship train.py":                           "not an absolute path",
		"--preload torch train.py \xff":                "--preload cannot be used",
		".":                                            "not a regular file",
	} {
		if _, err := jobspecOf(t, commandLine, false); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", commandLine, err, want)
		}
	}
}

func evaluate(t *testing.T, expression hclsyntax.Expression, problems hcl.Diagnostics) string {
	if problems.HasErrors() {
		t.Fatal(problems)
	}
	value, problems := expression.Value(nil)
	if problems.HasErrors() {
		t.Fatal(problems)
	}
	return value.AsString()
}

var quotingSeeds = []string{"", "plain\n", "${a}", "$${a}", "$$${", "%{if}", "%%{", "$%{", "a$", "$\n", "\"\\", "a\rb", "{{ x }}\n", "END_OF_FILE\n", "\U000e0001", "$\u0301${"}

// FuzzArgument reads a config value twice, as the jobspec's parser and then the client do.
func FuzzArgument(f *testing.F) {
	for _, seed := range quotingSeeds {
		f.Add(seed)
	}
	f.Fuzz(checkArgument)
}

func checkArgument(t *testing.T, arg string) {
	if !survivesHCL(arg) {
		return
	}
	expression, problems := hclsyntax.ParseExpression([]byte(configValue(arg)), "", hcl.InitialPos)
	expression, problems = hclsyntax.ParseTemplate([]byte(evaluate(t, expression, problems)), "", hcl.InitialPos)
	if got := evaluate(t, expression, problems); got != arg {
		t.Errorf("%+q arrives as %+q", arg, got)
	}
}

var encodedTemplate = regexp.MustCompile(`^\{\{ base64Decode "(.*)" \}\}$`)

func FuzzShippedFile(f *testing.F) {
	for _, seed := range quotingSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(checkShippedFile)
}

func checkShippedFile(t *testing.T, data []byte) {
	expression, problems := hclsyntax.ParseExpression([]byte(templateData(data)+"\n"), "", hcl.InitialPos)
	got := evaluate(t, expression, problems)
	if match := encodedTemplate.FindStringSubmatch(got); match != nil {
		decoded, _ := base64.StdEncoding.DecodeString(match[1])
		got = string(decoded)
	} else if strings.Contains(got, "{{") {
		t.Errorf("%q would be run as a template", got)
	}
	if got != string(data) {
		t.Errorf("%q arrives as %q", data, got)
	}
}

func TestLabelStaysText(t *testing.T) {
	for _, device := range append(quotingSeeds, `a" { count = 9 } device "b`) {
		if !survivesHCL(device) {
			continue
		}
		job := Job{Name: "j", Device: device, Devices: 1}
		file, problems := hclsyntax.ParseConfig([]byte(job.HCL()), "job.hcl", hcl.InitialPos)
		if problems.HasErrors() {
			t.Fatalf("%q: %v", device, problems)
		}
		// The device block is the last in the last block, at each level.
		block := file.Body.(*hclsyntax.Body).Blocks[0]
		for len(block.Body.Blocks) > 0 {
			block = block.Body.Blocks[len(block.Body.Blocks)-1]
		}
		if block.Labels[0] != device {
			t.Errorf("%+q arrives as %+q", device, block.Labels)
		}
	}
}

func TestEveryShortMixOfSigns(t *testing.T) {
	var extend func(text string)
	extend = func(text string) {
		checkArgument(t, text)
		checkShippedFile(t, []byte(text+"\n"))
		if len(text) < 4 {
			for _, sign := range "$%{}~\"\\\r\na" {
				extend(text + string(sign))
			}
		}
	}
	extend("")
}
