package users

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"nomad-driver-elastic/internal/host/sandbox"
)

func need(t *testing.T, have bool, what string) {
	t.Helper()
	if !have && os.Getenv("CI") != "" {
		t.Fatalf("this test needs %s", what)
	} else if !have {
		t.Skipf("this test needs %s", what)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestResolve(t *testing.T) {
	need(t, os.Geteuid() == 0, "root")
	open := Policy{DefaultUser: "nobody"}
	listed := Policy{DefaultUser: "nobody", AllowRoot: true, Namespaces: []Namespace{
		{Name: "research", Users: []string{" daemon ", "2000 - 2999", "4321"}, DefaultUser: "bin"},
		{Name: "admin", Users: []string{"root"}},
	}}
	wildcard := Policy{DefaultUser: "nobody", Namespaces: []Namespace{{Name: "*", Users: []string{"daemon"}}, {Name: "guests"}}}
	must(t, errors.Join(listed.Check(), wildcard.Check()))
	for _, c := range []struct {
		policy          Policy
		namespace, user string
		uid, gid        uint32
		err             string
	}{
		{policy: open, uid: 65534, gid: 65534},
		{policy: open, user: "4321", uid: 4321, gid: 4321},
		{policy: open, user: "27", uid: 27, gid: noGroup}, // the group sudo
		{policy: open, user: "root", err: `user "root": workers run as root only with allow_root`},
		{policy: open, user: "00", err: "allow_root"},
		{policy: Policy{DefaultUser: "root"}, err: `default_user "root"`},
		{policy: Policy{AllowRoot: true}, user: "root"},
		{policy: open, user: "4294967295", err: "no such user"},
		{policy: open, user: "no one", err: `user "no one": no such user`},
		{policy: open, user: "--help", err: "no such user"},
		{policy: open, user: "2050000007", err: `kept for jobs with user = "@own"`},

		{policy: listed, namespace: "research", uid: 2, gid: 2},
		{policy: listed, namespace: "research", user: "daemon", uid: 1, gid: 1},
		{policy: listed, namespace: "research", user: "1", uid: 1, gid: 1},
		{policy: listed, namespace: "research", user: "2999", uid: 2999, gid: 2999},
		{policy: listed, namespace: "research", user: "3000", err: `namespace "research" use only 2000 - 2999, 4321, @own, bin, daemon`},
		{policy: listed, namespace: "research", user: "nobody", err: "use only"},
		{policy: listed, namespace: "research", user: "root", err: "use only"},
		{policy: listed, namespace: "admin", user: "root"},
		{policy: listed, namespace: "other", uid: 65534, gid: 65534},
		{policy: listed, namespace: "other", user: "daemon", err: `namespace "other" use only @own, nobody`},
		{policy: wildcard, namespace: "other", user: "daemon", uid: 1, gid: 1},
		{policy: wildcard, namespace: "guests", user: "daemon", err: "use only"},
	} {
		got, err := c.policy.Resolve(Task{Namespace: c.namespace, User: c.user}, "")
		if (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) || got.UID != c.uid || got.GID != c.gid {
			t.Errorf("%+v gave %+v, %v", c, got, err)
		}
	}
}

func TestCheckNamesTheField(t *testing.T) {
	for want, blocks := range map[string][]Namespace{
		`namespace.name = ""`:         {{}},
		`namespace.name = "team-*"`:   {{Name: "team-*"}},
		"another block has that name": {{Name: "a"}, {Name: "a "}},
		`users holds "ada, bob"`:      {{Name: "a", Users: []string{"ada, bob"}}},
		`users holds "3000-2000"`:     {{Name: "a", Users: []string{"3000-2000"}}},
		`users holds "1-99999999999"`: {{Name: "a", Users: []string{"1-99999999999"}}},
	} {
		if err := (&Policy{Namespaces: blocks}).Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestOwnUserIsTheJobsAlone(t *testing.T) {
	claim := func(dir, namespace, job string) sandbox.User {
		u, err := claimOwn(dir, namespace, job)
		must(t, err)
		if !isOwnID(u.UID) || u.GID != u.UID || len(u.Groups) > 0 {
			t.Fatalf("got %+v", u)
		}
		return u
	}
	node, crowded := t.TempDir(), t.TempDir()
	first := claim(node, "a", "train")
	if claim(node, "a", "train").UID != first.UID || claim(t.TempDir(), "a", "train").UID != first.UID {
		t.Error("the members of one job have different users")
	}
	if claim(node, "b", "train").UID == first.UID {
		t.Error("two jobs have one user")
	}
	must(t, os.Symlink("a job with the same hash", filepath.Join(crowded, first.Name)))
	if moved := claim(crowded, "a", "train"); moved.UID == first.UID || claim(crowded, "a", "train").UID != moved.UID {
		t.Errorf("beside a job that has %d, it got %d", first.UID, moved.UID)
	}
}

// libnss-extrausers is a module like those of LDAP and SSSD, and needs no server.
func TestUserFromADirectory(t *testing.T) {
	const source = "/var/lib/extrausers"
	_, err := os.Stat(source)
	need(t, os.Geteuid() == 0 && err == nil, "root and libnss-extrausers")
	dir := t.TempDir()
	for name, text := range map[string]string{
		"nsswitch.conf": "passwd: files extrausers\ngroup: files extrausers\n",
		"passwd":        "ada@lab:x:70001:70100:Ada:/home/ada:/bin/sh\n",
		"group":         "staff@lab:x:70100:\ndatasets:x:70200:ada@lab\n",
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	// The thread ends with the test, and its mounts with it.
	runtime.LockOSThread()
	must(t, unix.Unshare(unix.CLONE_NEWNS))
	must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	must(t, unix.Mount(filepath.Join(dir, "nsswitch.conf"), "/etc/nsswitch.conf", "", unix.MS_BIND, ""))
	must(t, unix.Mount(dir, source, "", unix.MS_BIND, ""))

	for _, name := range []string{"ada@lab", "70001"} {
		u, err := lookUp(name)
		if err != nil || u.Name != "ada@lab" || u.UID != 70001 || u.GID != 70100 || !slices.Contains(u.Groups, 70200) {
			t.Errorf("%s is %+v, %v", name, u, err)
		}
	}
	if u, err := lookUp("70200"); err != nil || u.GID != noGroup {
		t.Errorf("a number that is a group in the directory is %+v, %v", u, err)
	}
}
