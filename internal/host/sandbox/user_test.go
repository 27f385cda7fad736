package sandbox

import (
	"maps"
	"testing"
)

func TestTaskEnvDropsWhatIsNomadsAndKeepsWhatIsTheJobs(t *testing.T) {
	need(t, isRoot(), "root")
	got := User{Name: "nobody", UID: 65534, Home: "/nonexistent"}.Account().TaskEnv("/task",
		map[string]string{"CONSUL_HTTP_TOKEN": "nomad's", "VAULT_TOKEN": "the job's", "HOME": "/root", "USER": "chosen", "PATH": "/bin"},
		[]string{"CONSUL_HTTP_TOKEN=nomad's", "VAULT_TOKEN=nomad's", "HOME=/root", "USER=root", "PATH=/bin"})
	want := map[string]string{"VAULT_TOKEN": "the job's", "HOME": "/task", "USER": "chosen", "LOGNAME": "nobody", "PATH": "/bin"}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
