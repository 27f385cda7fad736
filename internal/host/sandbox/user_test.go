package sandbox

import (
	"maps"
	"testing"
)

func TestResolveUser(t *testing.T) {
	need(t, isRoot(), "root")
	for _, c := range []struct {
		task, fallback string
		allowRoot      bool
		uid            uint32
		err            string
	}{
		{fallback: "nobody", uid: 65534},
		{task: "4321", fallback: "nobody", uid: 4321},
		{task: "root", allowRoot: true},
		{task: "root", err: `user "root": workers run as root only with allow_root`},
		{task: "00", err: "allow_root"},
		{fallback: "root", err: `default_user "root"`},
		{task: "4294967295", err: "no such user"},
		{task: "no one", err: `user "no one": no such user`},
	} {
		user, err := ResolveUser(c.task, c.fallback, c.allowRoot)
		if c.err != "" {
			wantError(t, err, c.err)
		} else if err != nil || user.UID != c.uid {
			t.Errorf("%+v gave %+v, %v", c, user, err)
		}
	}
}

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
